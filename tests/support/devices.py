"""Fixtures and checks for the tests of linked modules and devices."""

import sys

import numpy as np
import pytest

import talweg as tw
from talweg.batch.device import cuda
from talweg.linking.targets import Host
from tests.support.cuda_driver import Driver


@pytest.fixture(autouse=True)
def linked_modules(request, monkeypatch):
    """Keep the modules in pytest's cache, and out of the user's."""
    monkeypatch.setenv("TALWEG_CACHE_DIR", str(request.config.cache.mkdir("linked")))


@pytest.fixture
def driver(monkeypatch):
    """Have `device="cuda"` reach a mock of the driver, and link for the host."""
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", mock := Driver())
    monkeypatch.setattr(cuda, "Cuda", lambda cpu: Host())
    cuda.open_gpu.cache_clear()
    yield mock
    cuda.open_gpu.cache_clear()


def real_gpu():
    try:
        return cuda.open_gpu(0)
    except tw.DeviceError as error:
        pytest.skip(f"This test needs a GPU. {error}")


def assert_same(found, expected, rtol=1e-8):
    assert np.array_equal(found.verdict, expected.verdict)
    good = expected.success
    for name in ("x", "fun", "stderr", "chi_square", "dof"):
        if hasattr(expected, name):
            ours, theirs = getattr(found, name)[good], getattr(expected, name)[good]
            np.testing.assert_allclose(ours, theirs, rtol, atol=rtol, err_msg=name)
