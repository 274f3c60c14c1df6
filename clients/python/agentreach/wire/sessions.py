"""The session that a question opens for a caller who had none. It names the instance that asked."""

_MARK = "~"


def opened_by(instance_id: str, call_key: str) -> str:
    return f"{instance_id}{_MARK}{call_key[:32]}"


def instance_of(session_id: str) -> str:
    instance_id, mark, _ = session_id.partition(_MARK)
    return instance_id if mark else ""
