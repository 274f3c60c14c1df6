"""A token bucket. It does no I/O."""


class Bucket:
    """Starts full. Tokens on loan count against the burst until they are reported spent.

    That is what keeps a limit exact although routers spend their tokens later than they get them.
    """

    def __init__(self, rate: float, burst: float, now: float) -> None:
        self.rate = rate
        self.burst = burst
        self.level = burst
        self.lent = 0
        self._at = now

    def refill(self, now: float) -> None:
        self.level = min(self.level + (now - self._at) * self.rate, self.burst - self.lent)
        self._at = now

    def take(self, wanted: int, now: float) -> int:
        self.refill(now)
        taken = max(0, min(wanted, int(self.level)))
        self.level -= taken
        return taken

    def charge(self, tokens: float, now: float) -> None:
        """Accounts for admissions that did not come from this bucket."""
        self.refill(now)
        self.level -= max(0.0, min(tokens, self.level))

    def resize(self, rate: float, burst: float, now: float) -> None:
        """What has been used stays used, up to the new burst."""
        self.refill(now)
        self.level = max(min(0.0, burst - self.lent), self.level + burst - self.burst)
        self.rate, self.burst = rate, burst

    @property
    def seconds_to_next(self) -> float:
        return max(0.0, (1 - self.level) / self.rate)
