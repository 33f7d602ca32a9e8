"""Ctrl-C, as a user presses it."""

import _thread
import signal
import threading
from contextlib import contextmanager

import pytest

_AGAIN = 5.0  # Seconds. Python drops an interrupt that lands in a finaliser.


@contextmanager
def ctrl_c_after(seconds):
    """Press Ctrl-C until the block ends by it, and yield what `pytest.raises` does."""
    has_ended = threading.Event()

    def press():
        wait = seconds
        while not has_ended.wait(wait):
            _thread.interrupt_main()
            wait = _AGAIN

    # A job that a shell starts in the background ignores the signal, and would never end.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=press)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            yield caught
    finally:
        has_ended.set()
        thread.join()
        signal.signal(signal.SIGINT, inherited)
