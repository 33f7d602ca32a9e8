"""Talweg minimises the NumPy function that you already have."""

import lazy_loader

from talweg.storage import legacy
from talweg.version import __version__ as __version__

# Each name in `__init__.pyi` is imported at its first use, so a solve loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

legacy.install()
