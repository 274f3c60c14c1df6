"""The agents that have dialled this router."""

from collections.abc import Callable

from agentreach.transport.framing.calling import CallingLink


class Attachments:
    """Each is known by the secret that it registers, which only it and the routers have."""

    def __init__(self) -> None:
        self.other_routers: Callable[[], list[str]] = list
        self.links: dict[CallingLink, str] = {}
        self._latest: dict[str, CallingLink] = {}

    def find(self, secret: str) -> CallingLink | None:
        link = self._latest.get(secret)
        return link if link is not None and link.usable else None

    def add(self, secret: str, link: CallingLink) -> None:
        self.links[link], self._latest[secret] = secret, link

    def remove(self, link: CallingLink) -> None:
        if self._latest.get(secret := self.links.pop(link)) is link:
            del self._latest[secret]
