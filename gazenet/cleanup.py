"""Cleanup that must also run when a signal ends the process without unwinding its stacks."""

import atexit
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# The signal handler takes this lock and never releases it, so a block that holds it runs fully or not at all.
interrupt_lock = threading.RLock()
_callbacks: dict[Callable[[], None], None] = {}  # an ordered set


def register_cleanup(callback: Callable[[], None]) -> None:
    """Call `callback` once: in `run_cleanup`, or else at the end of the command or the process.

    Args:
        callback: Function to call. An `OSError` that it raises is ignored.
    """
    with interrupt_lock:
        _callbacks[callback] = None


def run_cleanup(callback: Callable[[], None]) -> None:
    """Call and unregister `callback`, unless it has run already.

    Args:
        callback: A function that was passed to `register_cleanup`.
    """
    with interrupt_lock, suppress(OSError):
        if callback in _callbacks:
            del _callbacks[callback]
            callback()


@atexit.register
def run_all_cleanups() -> None:
    """Run the registered callbacks, the most recent first."""
    with interrupt_lock:
        for callback in reversed(list(_callbacks)):
            run_cleanup(callback)


@contextmanager
def open_cleanup_scope() -> Iterator[None]:
    """On exit, run the callbacks that were registered inside the block."""
    outer_callbacks = set(_callbacks)
    try:
        yield
    finally:
        for callback in reversed(list(_callbacks)):
            if callback not in outer_callbacks:
                run_cleanup(callback)
