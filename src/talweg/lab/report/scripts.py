"""The modules in `page/script`, put into a page as they are.

An import map gives each a `data:` address, so they import each other offline and need no bundler.
"""

import json
import re
from base64 import b64encode
from importlib.resources import files

_IMPORT = re.compile(r'^(?:import|}).*"([\w/]+\.js)";$', re.MULTILINE)


def scripts(main: str) -> str:
    """Return the elements that run the module `main`, with all that it imports."""
    addresses: dict[str, str] = {}
    waiting = [main]
    while waiting:
        if (name := waiting.pop()) not in addresses:
            source = read_part("script", *name.split("/"))
            waiting += _IMPORT.findall(source)
            named = f"{source}//# sourceURL={name}".encode()  # For the browser's own tools.
            addresses[name] = f"data:text/javascript;base64,{b64encode(named).decode()}"
    return (
        f'<script type="importmap">{json.dumps({"imports": addresses}, indent=0)}</script>\n'
        f'<script type="module">import "{main}";</script>'
    )


def read_part(*path: str) -> str:
    """Return the text of a file in `page`."""
    return files("talweg.lab.report").joinpath("page", *path).read_text("utf-8")
