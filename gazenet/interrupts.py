"""Handling of SIGINT and SIGTERM in the command-line process.

An exception cannot end a job promptly: it reaches only the main thread, and only after the current native
call or collective returns. So a watcher thread receives the signal, runs the registered cleanups and exits.
"""

import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

from tqdm import tqdm

from gazenet.cleanup import interrupt_lock, open_cleanup_scope, run_all_cleanups

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CHILD_TIMEOUT_SECONDS = 1.0
_forwarders: list[Callable[[int], None]] = []


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """Exit with status 130 on SIGINT and 143 on SIGTERM. The previous handlers are restored on exit."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(_watch_signals())
        stack.enter_context(open_cleanup_scope())
        yield


def forward_interrupts(forward: Callable[[int], None]) -> None:
    """Register a function to call on an interrupt, before any temporary file is removed.

    Args:
        forward: Receives the signal number, in the watcher thread.
    """
    _forwarders.append(forward)


def stop_processes(processes: list[subprocess.Popen[Any]], signal_number: int) -> None:
    """Signal child processes, wait for their cleanup, and kill those that exceed the timeout.

    Args:
        processes: Running child processes.
        signal_number: Signal to send first.
    """
    for process in processes:
        process.send_signal(signal_number)
    deadline = time.monotonic() + _CHILD_TIMEOUT_SECONDS
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def _watch_signals() -> Iterator[None]:
    # tqdm's default lock is a named semaphore, which `os._exit` would leak.
    tqdm.set_lock(threading.RLock())
    receiver, sender = socket.socketpair()
    sender.setblocking(False)

    def wait_for_signal() -> None:
        while message := receiver.recv(1):
            if message[0] in _SIGNALS:
                _exit_process(message[0])

    watcher = threading.Thread(target=wait_for_signal, name="signal-watcher", daemon=True)
    watcher.start()
    previous_descriptor = signal.set_wakeup_fd(sender.fileno())
    previous_handlers = {
        number: signal.signal(number, _suspend_main_thread)
        for number in _SIGNALS
        if signal.getsignal(number) not in (signal.SIG_IGN, None)  # as in a shell script's background job
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous_descriptor)
        sender.close()
        watcher.join()  # does not return if a signal has arrived
        receiver.close()
        _forwarders.clear()


def _suspend_main_thread(_signal_number: int, _frame: object) -> None:
    """Stop the job's progress, unless the watcher is waiting for this thread to release the lock."""
    if not interrupt_lock._is_owned():  # type: ignore[attr-defined]
        threading.Event().wait()


def _exit_process(signal_number: int) -> NoReturn:
    interrupt_lock.acquire()
    try:
        for forward in _forwarders:
            with suppress(OSError):
                forward(signal_number)
        run_all_cleanups()
    finally:
        os._exit(128 + signal_number)
