"""Tracing checks what it assumes of CPython, and uses a black box if that does not hold."""

import pytest

import talweg as tw
from talweg.problem.traced import trace_cache
from talweg.trace import cpython


def test_this_python_meets_the_assumptions():
    assert not cpython.failed_assumption()


@pytest.mark.parametrize(("name", "broken"), [("_HEAP_TYPE", 1 << 40), ("_Echo", dict)])
def test_a_broken_assumption_leaves_a_black_box(monkeypatch, request, name, broken):
    monkeypatch.setattr(cpython, name, broken)
    cpython.failed_assumption.cache_clear()
    request.addfinalizer(cpython.failed_assumption.cache_clear)
    trace_cache.clear()
    result = tw.minimize(lambda x: (x[0] - 2) ** 2, [0.0])
    assert result.success and result.x[0] == pytest.approx(2)
    assert result.derivatives == "finite differences" and "Python that lacks" in result.message
