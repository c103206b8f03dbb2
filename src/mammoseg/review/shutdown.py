"""Orderly shutdown when the reader presses Ctrl+C or closes the terminal, so that the tables are still updated."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_CTRL_CLOSE_EVENT = 2


@contextmanager
def call_on_interrupt(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on SIGINT and SIGTERM instead of raising, which can hang threads that are importing modules.

    Args:
        stop: Asks the work inside the block to end.
    """
    with _set_signal_handler(signal.SIGINT, stop), _set_signal_handler(signal.SIGTERM, stop):
        yield


@contextmanager
def finish_after_terminal_closes(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` when the terminal is closed, and let the block finish. Windows allows it about five seconds.

    Args:
        stop: Asks the work inside the block to end.
    """

    def handle_hangup() -> None:
        # Writing to a closed terminal raises OSError.
        null_descriptor = os.open(os.devnull, os.O_WRONLY)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(null_descriptor, stream.fileno())
        stop()

    with ExitStack() as stack:
        if sys.platform == "win32":
            stack.enter_context(_delay_console_close(stop))
        elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
            stack.enter_context(_set_signal_handler(signal.SIGHUP, handle_hangup))
        yield


@contextmanager
def _set_signal_handler(number: signal.Signals, handler: Callable[[], None]) -> Iterator[None]:
    previous = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, previous)


if sys.platform == "win32":

    @contextmanager
    def _delay_console_close(stop: Callable[[], None]) -> Iterator[None]:
        """Windows calls a console handler in a new thread, and ends the process when the handler returns."""
        finished = threading.Event()

        @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)
        def handle_console_event(event: int) -> bool:
            if event != _CTRL_CLOSE_EVENT:
                return False
            stop()
            return finished.wait()

        ctypes.windll.kernel32.SetConsoleCtrlHandler(handle_console_event, True)
        try:
            yield
        finally:
            finished.set()
            ctypes.windll.kernel32.SetConsoleCtrlHandler(handle_console_event, False)
