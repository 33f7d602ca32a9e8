"""Runs those of SciPy's tests that call a function which Talweg replaces."""

import os
import sys
from pathlib import Path

import pytest
import scipy.optimize

from tests.scipy_suite.plugin import Swap

_MODULES = """optimize minimize_constrained least_squares minpack slsqp lbfgsb_hessinv tnc cobyla
cobyqa constraint_conversion trustregion _root""".split()

if __name__ == "__main__":
    folder = Path(scipy.optimize.__file__).with_name("tests")
    files = [str(folder / f"test_{name}.py") for name in _MODULES]
    # Neither our configuration nor a cache belongs in SciPy's folder.
    apart = ["-c", os.devnull, "--rootdir", str(folder), "-p", "no:cacheprovider"]
    brief = ["-q", "--tb=short", "--disable-warnings"]
    sys.exit(pytest.main([*apart, *brief, *files, *sys.argv[1:]], plugins=[Swap()]))
