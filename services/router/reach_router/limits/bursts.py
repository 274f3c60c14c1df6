"""Counts the calls that one stall or crash of a canary takes down together as one failure. It does no I/O."""

import math

# Shorter runs of failures are common by chance.
_LEAST_HELD = 4


class Bursts:
    """Each method returns how many failures to count now.

    A burst begins with a run of failures, and takes in every attempt that was in flight at the first of them. It is
    excused if something succeeds before a later attempt fails, and no attempt as old as its own survives. Only one is,
    or a version that crashes again and again would look healthy.
    """

    def __init__(self) -> None:
        self._first_failed_at = -math.inf
        self._held = 0
        self._mean_began = 0.0
        self._recovered = self._has_excused = False

    def failed(self, began: float, now: float) -> int:
        if began < self._first_failed_at:
            self._held += 1
            self._mean_began += (began - self._mean_began) / (self._held + 1)
            return 0
        self._has_excused |= self._recovered and self._held > 0
        counted = 0 if self._recovered else self._held
        self._first_failed_at = -math.inf if self._has_excused else now
        self._mean_began, self._held, self._recovered = began, 0, False
        return counted + 1

    def succeeded(self, began: float) -> int:
        self._recovered = True
        if self._held >= _LEAST_HELD and began >= self._mean_began:
            return 0
        counted, self._held, self._first_failed_at = self._held, 0, -math.inf
        return counted
