"""For `reach agents add --protocol openai`: finds a chat endpoint's URL and models, and writes them as policy."""

from pathlib import Path
from typing import Any

from reach_cli.render import output

_LISTING_SECONDS = 10
# A model that does not stream is silent until it has written all.
_IDLE_SECONDS = 300


async def system_at(
    url: str,
    *,
    model: str | None,
    name: str | None,
    capability: str | None,
    prefix: str,
    idempotent: bool,
    bearer_ref: str | None,
    secrets: Path,
) -> dict[str, Any]:
    """The `systems` entry, with a capability for the model that is named, or else for each that is listed."""
    from yarl import URL

    from agentreach import ReachError
    from reach_cli import discovery
    from reach_common import names
    from reach_common.policy.protocols.openai import COMPLETIONS

    with names.as_invalid():
        given = URL(names.check_url(url))
        for each in filter(None, (name, capability, prefix, bearer_ref)):
            names.check_name(each)
    path = given.raw_path.rstrip("/").removesuffix("/models")
    base = path.removesuffix(COMPLETIONS)
    # The first is the best guess, for a server that lists nothing.
    bases = [base] if base.endswith("/v1") else [base, f"{base}/v1"] if path else ["/v1", ""]
    urls = [given.with_path(each + "/models", encoded=True, keep_query=True) for each in bases]
    listed, found, problem = await _first_listing(urls, discovery._auth(bearer_ref), secrets)
    if not (model or listed):
        raise ReachError("UNAVAILABLE", f"cannot list the models: {problem}. Name one with --model")
    if not listed:
        output.note(f"The model {model} was not checked: {problem}.")
    elif model and model not in listed:
        output.note(f"The server does not list {model}, only {', '.join(listed):.300}.")
    models = [model] if model else listed
    if capability and len(models) > 1:
        raise ReachError("INVALID", f"--capability names one model: pass --model with one of {', '.join(listed):.300}")
    offers = {discovery._name(prefix + (capability or each)): each for each in models}
    if len(offers) < len(models) or "" in offers:
        raise ReachError("INVALID", "the models' names do not make distinct ids: pass --model and --capability")
    own_name = next(iter(offers)) if len(offers) == 1 else discovery._name(f"{given.host}:{given.port}")
    endpoint = given.with_path(bases[found] + COMPLETIONS, encoded=True, keep_query=True)
    system = discovery.declared_system(str(endpoint), "openai", name or own_name, bearer_ref, {"id": own_name})
    shared = {"idempotent": True} if idempotent else {}
    entries = [{"id": id, **shared, "options": {"model": each}} for id, each in offers.items()]
    return system | {"timeout_seconds": _IDLE_SECONDS, "capabilities": entries}


async def _first_listing(urls: list[Any], auth: dict[str, Any], secrets: Path) -> tuple[list[str], int, str]:
    """The models at the first URL that lists any, and its index. Or none, the likeliest URL, and the reason."""
    import aiohttp

    from agentreach import ReachError
    from agentreach.wire import payloads
    from reach_common import dial
    from reach_common.identity.secrets import Secrets
    from reach_common.net.guard import UNCONFINED
    from reach_common.policy.auth import Auth
    from reach_router.adapters.auth.credentials import Credentials
    from reach_router.adapters.context import Sessions
    from reach_router.failures import Failed

    sessions, problems = Sessions(), []
    credentials = Credentials(Auth.model_validate(auth), secrets.name, Secrets(secrets.parent), sessions.writes)
    timeout = aiohttp.ClientTimeout(total=_LISTING_SECONDS)
    try:
        for index, url in enumerate(urls):
            shown = url.with_query(None)
            try:
                session, headers = sessions.reads.of(UNCONFINED), await credentials.headers("")
                async with session.get(url, headers=headers, timeout=timeout, allow_redirects=False) as response:
                    body = payloads.as_value(await dial.read_body(response), payloads.JSON)
            except (aiohttp.ClientError, OSError) as error:
                return [], 0, f"{shown} cannot be reached ({dial.cause(error)})"
            except (Failed, ReachError) as error:
                return [], 0, str(error)
            if response.status in (401, 403):
                return [], index, f"{shown} answered {response.status}, so it needs a valid key in --bearer-ref"
            match body:
                case {"data": [*entries]} if response.status == 200:
                    ids = (each.get("id") for each in entries if isinstance(each, dict))
                    return list(dict.fromkeys(id for id in ids if isinstance(id, str))), index, f"{shown} lists none"
            problems.append(f"{shown} answered {response.status} and no list")
    finally:
        await sessions.close()
    return [], 0, "; ".join(problems)
