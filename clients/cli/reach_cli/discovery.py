"""Asks an A2A agent or an MCP server what it offers, through the routers' own adapters, and writes that as policy."""

import asyncio
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yarl import URL

from agentreach import ReachError
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.registry_pb2 import Instance
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import schemas
from agentreach.wire.listings import capability_document
from reach_cli.render import output
from reach_common import names
from reach_common.identity.secrets import Secrets
from reach_common.policy import protocols
from reach_common.policy.auth import Auth
from reach_router.adapters.attachments import Attachments
from reach_router.adapters.auth.credentials import Credentials
from reach_router.adapters.context import Context, Sessions
from reach_router.failures import Failed

_SECONDS = 20
_CARD = "/.well-known/agent-card.json"


async def system_at(
    url: str,
    candidates: Sequence[str],
    name: str | None,
    prefix: str,
    bearer_ref: str | None,
    secrets: Path,
    problems: list[str],
) -> dict[str, Any]:
    """The `systems` entry for the first of the protocols in which the URL answers. `problems` are those of others."""
    auth = _auth(bearer_ref)
    try:
        endpoint = names.check_url(url).removesuffix(_CARD)
        for given in filter(None, (name, prefix, bearer_ref)):
            names.check_name(given)
    except ValueError as error:
        raise ReachError("INVALID", str(error)) from None
    sessions = Sessions()
    credentials = Credentials(Auth.model_validate(auth), secrets.name, Secrets(secrets.parent), sessions.writes)
    try:
        for protocol in candidates:
            record = InstanceRecord(instance=Instance(agent=AgentDesc(endpoint=endpoint, protocol=protocol)))
            try:
                adapter = protocols.installed()[protocol].load()(record, Context(credentials, sessions, Attachments()))
                offered = await asyncio.wait_for(adapter.describe(), _SECONDS)
            except ImportError:
                problems.append(f"as {protocol}, it needs that extra: pip install '.[{protocol}]' in a clone")
            except (Failed, TimeoutError) as error:
                problems.append(f"as {protocol}, it {str(error) or f'did not answer in {_SECONDS} s'}")
            else:
                system = {"name": name or _name(adapter.own_name).lower() or _name(URL(endpoint).host or "")}
                system |= {"endpoint": endpoint, "protocol": protocol}
                entries = _capabilities([capability_document(each) for each in offered], prefix)
                return _given(system | {"auth": auth, "capabilities": entries})
    finally:
        await sessions.close()
    hint = "For a plain HTTP service, give its OpenAPI document, or name what it offers with --capability"
    raise ReachError("UNAVAILABLE", f"cannot read {endpoint.partition('?')[0]}: {'; '.join(problems)}. {hint}")


def declared_system(
    url: str, protocol: str | None, name: str | None, bearer_ref: str | None, offer: dict[str, Any]
) -> dict[str, Any]:
    """The `systems` entry for a service that is not asked. The registry checks it, as it does any policy."""
    system = {"name": name or offer["id"], "endpoint": url, "protocol": protocol, "auth": _auth(bearer_ref)}
    return _given(system | {"capabilities": [_given(offer)]})


def _auth(bearer_ref: str | None) -> dict[str, Any]:
    return {"bearer": {"secret_ref": bearer_ref}} if bearer_ref else {}


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _capabilities(offered: list[dict[str, Any]], prefix: str) -> list[dict[str, Any]]:
    if not offered:
        raise ReachError("INVALID", "it offers no tool")
    entries = []
    for each in offered:
        id = _name(prefix + each["id"])
        if id == each["id"]:
            del each["options"]  # They would only repeat the id.
        # Whoever adds a server can seldom correct it.
        for problem in schemas.mend(each.get("input_schema", {})):
            output.note(problem.as_warning(id))
        entries.append(_given(each | {"id": id}))
    for id, count in Counter(entry.get("id", "") for entry in entries).items():
        if count > 1 or not id:
            raise ReachError("INVALID", f"its names do not make distinct ids ({id}): write its `systems` entry by hand")
    return entries


def _name(text: str) -> str:
    return re.sub(r"[^\w.:+@-]+", "-", text).strip(".:+@-")[:128]
