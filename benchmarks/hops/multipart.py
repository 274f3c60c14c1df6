"""A multipart form, to a server that answers with its fields as JSON."""

from typing import Any

from benchmarks.hops import form, http

serve = form.serve


def system(address: str) -> dict[str, Any]:
    return http.system(address, format="multipart")
