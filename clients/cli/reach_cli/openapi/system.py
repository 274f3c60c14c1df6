"""Puts a document's operations together as a `systems` entry, on top of the one that policy has."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urljoin

from yarl import URL

from agentreach import ReachError
from agentreach.v1.agent_pb2 import AgentDesc
from reach_cli.openapi import edits, operations, security, sizing
from reach_cli.openapi.capabilities import Draft, Drafter
from reach_cli.openapi.documents import Documents, Node, Unusable, is_same_server, mapping
from reach_cli.openapi.operations import Operation
from reach_cli.openapi.schemas import Schemas
from reach_cli.options.tenant import Tenant
from reach_cli.spelling import suggestion
from reach_common import names
from reach_common.policy import descriptions, protocols


@dataclass(frozen=True)
class Choices:
    """What the command line says."""

    name: str | None = None
    endpoint: str | None = None
    prefix: str = ""
    only: Sequence[str] = ()
    bearer_ref: str | None = None
    api_key_ref: str | None = None


def imported(documents: Documents, choices: Choices, tenant: Tenant, notes: list[str]) -> Node:
    """What the operator should know goes in `notes`. Raises Unusable or ReachError."""
    version = str(documents.root.get("openapi") or documents.root.get("swagger"))
    if not re.match(r"3\b" if "openapi" in documents.root else r"2\b", version):
        raise Unusable(f"it is of version {version:.20}, and only Swagger 2.0 and OpenAPI 3 can be read")
    title = str(mapping(documents.root.get("info")).get("title") or "")
    if not (name := choices.name or operations.as_name(title).lower()[:64]):
        raise Unusable("it has no title, so pass --name")
    live = tenant.systems.get(name, {})
    chosen = _chosen(list(operations.all_of(documents, choices.prefix, notes)), choices)
    server, chosen = _on_one_server(documents, chosen, notes)
    schemes = security.schemes(documents, chosen)
    auth = _auth(choices, schemes, live.get("auth", {}))
    # A document must not take over another system by its title.
    kept = live.get("endpoint") if choices.name else None
    endpoint = choices.endpoint or kept or _endpoint(documents, server, has_secrets=bool(auth))
    if not choices.name:
        tenant.check_name_is_free({"name": name, "endpoint": endpoint})
    if (
        kept
        and not choices.endpoint
        and documents.is_remote
        and not is_same_server(endpoint, urljoin(documents.location, server))
    ):
        notes.append(f"Kept the endpoint {endpoint.partition('?')[0]}. To change it, pass --endpoint.")
    keys = [*security.keys(schemes), *(("query", key) for key in URL(endpoint).query)]
    keys += [("header", auth["api_key"].get("header", "X-API-Key"))] if auth.get("api_key") else []
    inputs = Schemas(documents, "readOnly")
    drafter = Drafter(documents, inputs, {(place, key.lower()) for place, key in keys})
    drafts = _drafts(drafter, chosen, notes)
    if not auth:
        asked = schemes or [{"type": "http", "scheme": "bearer"}] * drafter.has_seen_authorization
        notes += dict.fromkeys(f"It can ask for {security.hint(each, endpoint)}." for each in asked)
    drafts = _without_rivals(drafts, name, tenant.agents, notes)
    if not (capabilities := sizing.capabilities(drafts, inputs, Schemas(documents, "writeOnly"), notes)):
        raise Unusable("it has no operation that can be called")
    is_again = any("imported" in each for each in live.get("capabilities", ()))
    system = {"name": name, "endpoint": endpoint} | ({} if is_again else {"validate": True})
    system = (live | system if is_again else system | live | {"endpoint": endpoint}) | ({"auth": auth} if auth else {})
    if system.get("protocol", "http+json") != "http+json":
        raise Unusable(f"the system {name} has the protocol {system['protocol']}, so pass another --name")
    system.pop("capabilities", None)
    return system | {"capabilities": edits.merged(capabilities, live.get("capabilities", []), notes)}


def _chosen(found: list[Operation], choices: Choices) -> list[Operation]:
    for pattern in choices.only:
        if not any(each.matches(pattern, choices.prefix) for each in found):
            hint = suggestion(pattern, [each.id for each in found])
            raise ReachError("NOT_FOUND", f"--only {pattern} fits no operation's id, tag or path{hint}")
    if choices.only:
        found = [each for each in found if any(each.matches(pattern, choices.prefix) for pattern in choices.only)]
    if len(found) > (most := descriptions.MAX_SYSTEM_CAPABILITIES):
        raise ReachError("TOO_LARGE", f"it has {len(found)} operations, and a system at most {most}: {sizing.ADVICE}")
    if not found:
        raise Unusable("it has no operation under `paths`")
    return found


def _on_one_server(documents: Documents, chosen: list[Operation], notes: list[str]) -> tuple[str, list[Operation]]:
    """A system has one endpoint: the server that most of its operations have."""
    servers = [each.servers(documents) for each in chosen]
    ((server, _),) = Counter(each[0] for each in servers).most_common(1)
    for operation, own in zip(chosen, servers, strict=True):
        if server not in own:
            notes.append(f"Left out {operation}: its server is {own[0]}. Import it with --only and another --name.")
    return server, [operation for operation, own in zip(chosen, servers, strict=True) if server in own]


def _endpoint(documents: Documents, server: str, *, has_secrets: bool) -> str:
    try:
        endpoint = names.check_url(urljoin(documents.location, server).rstrip("/"))
    except ValueError:
        endpoint = ""
    if not endpoint or "{" in endpoint:
        raise Unusable(f"its server, {server:.200}, is no full URL: pass the service's with --endpoint")
    if has_secrets and documents.is_remote and not is_same_server(documents.location, endpoint):
        raise Unusable(f"it names another host, {endpoint:.200}: to send the credentials there, pass it as --endpoint")
    return endpoint


def _auth(choices: Choices, schemes: list[Node], live: Node) -> Node:
    auth = dict(live)
    if choices.bearer_ref:
        auth = {key: each for key, each in auth.items() if key not in ("basic", "oauth2")}
        auth["bearer"] = {"secret_ref": choices.bearer_ref}
    if choices.api_key_ref:
        if not (headers := [key for place, key in security.keys(schemes) if place == "header"]):
            raise Unusable("it names no header for --api-key-ref, so write `auth` in its entry")
        auth["api_key"] = {"header": headers[0], "secret_ref": choices.api_key_ref}
    return auth


def _drafts(drafter: Drafter, chosen: list[Operation], notes: list[str]) -> list[Draft]:
    drafts = []
    for operation in chosen:
        try:
            drafts.append(drafter.draft(operation))
        except Unusable as error:
            notes.append(f"Left out {operation}: {error}.")
        except (TypeError, AttributeError, LookupError, ValueError, RecursionError) as error:
            notes.append(f"Left out {operation}: it does not follow OpenAPI ({error!s:.100}).")
    return drafts


def _without_rivals(drafts: list[Draft], name: str, agents: Sequence[AgentDesc], notes: list[str]) -> list[Draft]:
    """Agents that offer one id share its calls, which is right only for copies of one service."""
    own = {each.id for agent in agents if agent.name == name for each in agent.capabilities}
    offers = {each.id: (agent.name, each) for agent in agents for each in agent.capabilities if each.id not in own}
    kept, copies = [], set()
    for draft in drafts:
        agent, offer = offers.get(draft.operation.id, ("", None))
        options = protocols.options_in(offer) if offer else draft.options
        if all(options.get(key) == draft.options[key] for key in ("method", "path")):
            kept.append(draft)
            copies.add(agent)
        else:
            notes.append(f"Left out {draft.operation}: {agent} offers another capability with that id. Pass --prefix.")
    notes += (
        f"{each} offers the same ids, and will share their calls. To part them, pass --prefix."
        for each in copies
        if each
    )
    return kept
