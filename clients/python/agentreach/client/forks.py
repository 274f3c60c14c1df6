"""Tells a forked child from its parent, whose connections and threads it cannot use."""

import os

# gRPC's fork handlers restart its threads in the child, which crashes about one child in five of a busy process.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

generation = 0


def _count() -> None:
    global generation
    generation += 1


os.register_at_fork(after_in_child=_count)


def check(first_used_in: int) -> None:
    if first_used_in != generation:
        raise RuntimeError(
            "Agent-Reach was in use before this process forked, and gRPC connections do not survive a fork. "
            "Make the first call, or start the agent, after the fork."
        )
