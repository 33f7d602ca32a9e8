"""The checks on the files that a command will write, made before its work."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from talweg.files import PICTURES, check_destination


def check_outputs(outputs: Mapping[str, str | None], inputs: Sequence[str]) -> None:
    """Raise now any error that writing would raise, and refuse to overwrite an input."""
    taken = [Path(name).expanduser().resolve() for name in inputs]
    for option, path in outputs.items():
        if path is None:
            continue
        if option == "--plot" and Path(path).suffix.lower() not in PICTURES:
            raise ValueError(f"--plot: the name must end in .png, .svg or .pdf, unlike {path!r}.")
        try:
            target = check_destination(path)
        except OSError as error:
            raise ValueError(f"{option}: {error}") from None
        if target in taken:
            raise ValueError(f"{option} would overwrite {path}, which this command uses too.")
        taken.append(target)
