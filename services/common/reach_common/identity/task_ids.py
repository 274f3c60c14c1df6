"""A task's id follows from its request, so that every repeat makes the same task and the key finds it again."""

import hashlib

from reach_common.identity.principals import Principal


def of_key(caller: Principal, capability: str, key: str) -> str:
    return _digest(caller, "key", capability, key)


def of_request(caller: Principal, request_id: str) -> str:
    return _digest(caller, "request", request_id)


def _digest(caller: Principal, *parts: str) -> str:
    return hashlib.sha256("\n".join((caller.tenant, caller.name, *parts)).encode()).hexdigest()[:32]
