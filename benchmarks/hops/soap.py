"""SOAP 1.1, to a server that sends the envelope back."""

from typing import Any

from benchmarks.hops import http

serve = http.serve


def system(address: str) -> dict[str, Any]:
    return http.system(address, root="Echo", namespace="urn:bench", soap={"action": "urn:bench/Echo"})
