"""A pytest plugin that puts Talweg in SciPy's place, and expects the differences in the manual."""

import inspect
import re
from collections import defaultdict
from linecache import getline
from pathlib import Path
from traceback import extract_tb

import pytest
import scipy.optimize
import scipy.optimize._minpack_py

import talweg

MANUAL = Path(__file__).parents[2] / "docs" / "from-scipy.md"
REPLACED = ("minimize", "minimize_scalar", "least_squares", "curve_fit", "root")

_CALLS = re.compile(rf"\b({'|'.join(REPLACED)})\b[(,]|\broutine\(")
_ENTRY = re.compile(r"`(test_\w+)(?:: ([^`]+))?`")


def deliberate_differences():
    """Return the tests that the manual names, each with the texts that its failure may hold.

    `test_x: status` excuses only a failure that has "status" in its statement or its message, so
    the assertions before that one still count.
    """
    excuses = defaultdict(list)
    for name, text in _ENTRY.findall(MANUAL.read_text(encoding="utf-8")):
        excuses[name].append(text)
    return dict(excuses)


def _calls_talweg(item):
    # Those classes call `fmin_bfgs` and its kin, in tests that they share with `minimize`.
    is_legacy = getattr(item.cls, "use_wrapper", True) is False
    return not is_legacy and _CALLS.search(inspect.getsource(item.function))


class Swap:
    def __init__(self):
        self.excuses, self.ran, self.excused = deliberate_differences(), set(), set()

    def pytest_sessionstart(self):
        """Swap before the tests are imported, since they import the functions by name."""
        for name in REPLACED:
            setattr(scipy.optimize, name, getattr(talweg, name))
        scipy.optimize._minpack_py.curve_fit = talweg.curve_fit

    def pytest_collection_modifyitems(self, items):
        items[:] = filter(_calls_talweg, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        name = item.originalname
        self.ran.add(name)
        try:
            return (yield)
        except (Exception, pytest.fail.Exception) as error:
            own = [f for f in extract_tb(error.__traceback__) if f.filename == str(item.path)]
            lines = range(own[-1].lineno, own[-1].end_lineno + 1) if own else ()
            failure = "".join(getline(str(item.path), line) for line in lines)
            failure += f"{type(error).__name__}: {error}"
            if not any(text in failure for text in self.excuses.get(name, ())):
                raise
        self.excused.add(name)
        pytest.xfail("a deliberate difference")

    def pytest_terminal_summary(self, terminalreporter):
        if stale := sorted(self.excuses.keys() & self.ran - self.excused):
            terminalreporter.write_line(f"Listed in the manual, but not needed: {' '.join(stale)}")
