"""Limiting the load on the archive: a transfer rate, and the hours of the day in which requests are made."""

import re
import time
from dataclasses import dataclass
from datetime import datetime
from datetime import time as time_of_day
from typing import Self

from mammoseg.core.errors import MammosegError

# A request loads the archive even if it transfers nothing. At the default rate, this allows 20 queries a second.
REQUEST_COST_BYTES = 500_000

_CLOCK_POLL_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class ActiveHours:
    """A daily period in local time, which may span midnight."""

    start: time_of_day
    end: time_of_day

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a period such as `19:00-07:00` or `19-7`.

        Args:
            text: The option's value.
        """
        time_pattern = r"([01]?\d|2[0-4])(?::([0-5]\d))?"
        match = re.fullmatch(rf"{time_pattern}\s*-\s*{time_pattern}", text.strip())
        if not match:
            raise MammosegError(f"--hours must have the form 19:00-07:00, got {text!r}")
        start_hour, start_minute, end_hour, end_minute = (int(group or 0) for group in match.groups())
        return cls(time_of_day(start_hour % 24, start_minute), time_of_day(end_hour % 24, end_minute))

    def contains(self, moment: time_of_day) -> bool:
        """Return whether `moment` is in the period. Equal bounds mean the whole day.

        Args:
            moment: A local time of day.
        """
        if self.start < self.end:
            return self.start <= moment < self.end
        return moment >= self.start or moment < self.end


class Throttle:
    """Delays each request until the previous ones are paid for, and until the active hours.

    Args:
        max_bytes_per_second: The average rate. 0 or None is unlimited.
        active_hours: The period in which requests are made, or None for the whole day.
    """

    def __init__(self, max_bytes_per_second: float | None, active_hours: ActiveHours | None = None) -> None:
        self.active_hours = active_hours
        self._max_bytes_per_second = max_bytes_per_second
        self._next_request_time = 0.0

    def is_active(self) -> bool:
        """Return whether requests are allowed at this time of day."""
        return self.active_hours is None or self.active_hours.contains(datetime.now().time())

    def wait_until_active(self) -> None:
        """Sleep until the active hours. Polling the clock allows for its changes, and for a suspended machine."""
        while not self.is_active():
            time.sleep(_CLOCK_POLL_INTERVAL_SECONDS)

    def wait_for_request(self) -> None:
        """Sleep until the rate allows another request, and charge for it."""
        time.sleep(max(0.0, self._next_request_time - time.monotonic()))
        self._next_request_time = time.monotonic()
        self.charge(REQUEST_COST_BYTES)

    def charge(self, byte_count: int) -> None:
        """Count `byte_count` transferred bytes against the rate.

        Args:
            byte_count: The size of what the last request transferred.
        """
        if self._max_bytes_per_second:
            self._next_request_time += byte_count / self._max_bytes_per_second
