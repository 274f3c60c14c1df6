"""Reads a file that the user names, or stdin for `-`, up to a limit."""

import sys

from agentreach import ReachError


class Mistake(Exception):
    def __init__(self, line: int, problem: str, code: str = "INVALID") -> None:
        self.line, self.problem, self.code = line, problem, code


def name_of(path: str) -> str:
    return "stdin" if path == "-" else path


def read(path: str, limit: int) -> bytes:
    try:
        with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ReachError("INVALID", f"cannot read {name_of(path)}: {error.strerror}") from None
    if len(data) > limit:
        raise ReachError("TOO_LARGE", f"{name_of(path)} is larger than the limit of {limit >> 20} MiB")
    return data
