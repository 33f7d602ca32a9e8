"""What Python knows of a method."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from talweg.native.kernel import Floats


@dataclass(frozen=True)
class Method:
    """An algorithm with its options, which are the fields of a subclass."""

    name: ClassVar[str]
    run: ClassVar[Callable[..., int]]
    """The kernel `run(objective, progress, memory, n, options)`, which calls `drive`."""

    @cached_property
    def packed(self) -> Floats:
        """The options as `run` takes them."""
        return np.array(astuple(self), dtype=np.float64)

    def inverse_hessian(self, state: Floats, n: int) -> Any:
        """Return the method's estimate, from the memory that it reserved, if it keeps one."""
        return None
