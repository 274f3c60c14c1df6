"""The options of a capability that is a model at a chat-completions endpoint."""

from yarl import URL

from reach_common.policy.sections import Section

COMPLETIONS = "/chat/completions"


class Options(Section):
    model: str = ""
    """The server's name for it, if that is not the capability's id."""
    stream: bool = False
    """The reply comes in chunks, unless the payload has `"stream": false`."""


def completions_url(endpoint: URL) -> URL:
    """An endpoint is the whole URL, or what OpenAI's clients call the base URL, or only the host."""
    base = (endpoint.raw_path.rstrip("/") or "/v1").removesuffix(COMPLETIONS)
    return endpoint.with_path(base + COMPLETIONS, encoded=True, keep_query=True)
