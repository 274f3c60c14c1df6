"""What callers may hold at the inbound APIs, apart from their calls."""

from reach_common.limits.shares import Shares
from reach_router.inbound.slow_streams import SlowStreams
from reach_router.settings import Settings


class Allowances:
    def __init__(self, settings: Settings) -> None:
        count, mib = settings.max_connections, 2 * settings.max_in_flight_mib
        self.open = Shares(count, f"{count} requests and streams that may be open here", "--max-connections")
        self.memory = Shares(mib << 20, f"{mib} MiB for payloads arriving and replies unread", "--max-in-flight-mib")
        self.slow_streams = SlowStreams(settings.slow_client_seconds)
