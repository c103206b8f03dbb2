"""Deferring SIGTERM and SIGINT until the current step is in the checkpoint."""

import signal
import threading
from typing import Any, Self

from lightning.fabric import Fabric

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class SignalLatch:
    """Context manager that records a stop signal in `received`. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread may handle signals
            for signal_number in STOP_SIGNALS:
                if signal.getsignal(signal_number) != signal.SIG_IGN:
                    self._previous_handlers[signal_number] = signal.signal(signal_number, self._record_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, signal.SIG_DFL if handler is None else handler)

    def synchronize(self, fabric: Fabric) -> bool:
        """Return whether any process of `fabric` has received a signal, and if so set `received` in all of them."""
        is_signalled = fabric.strategy.reduce_boolean_decision(self.received is not None, all=False)
        if is_signalled:
            self.received = self.received or signal.SIGTERM
        return is_signalled

    def _record_signal(self, signal_number: int, _frame: object) -> None:
        if self.received == signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = signal_number


def ignore_stop_signals(_worker_index: int) -> None:
    """Initialise a data-loader worker. Slurm and terminals signal every process, and a dead worker fails the step."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
