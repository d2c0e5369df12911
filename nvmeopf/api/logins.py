"""Limits the rate of failed logins."""

import logging
import math
import threading
import time
from collections import Counter

from nvmeopf.errors import TooManyLoginsError

WINDOW_SECONDS = 60

_log = logging.getLogger("nvmeopf")


class FailedLogins:
    """Counts them by address, minute by minute.

    A valid token is never held back. No token can be guessed, and otherwise a stranger behind the
    same proxy could lock the operator out.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock, self._counts = threading.Lock(), Counter[str | None]()
        self._ends = 0.0

    def note(self, address: str | None) -> None:
        """Count one, and raise TooManyLoginsError if it is past the limit."""
        with self._lock:
            if (now := time.monotonic()) >= self._ends:
                self._counts.clear()
                self._ends = now + WINDOW_SECONDS
            self._counts[address] += 1
            count, seconds = self._counts[address], math.ceil(self._ends - now)
        if count == self._limit + 1:
            _log.warning("More than %d failed logins from %s in a minute", self._limit, address)
        if count > self._limit:
            raise TooManyLoginsError(f"too many failed logins; try again in {seconds} s")
