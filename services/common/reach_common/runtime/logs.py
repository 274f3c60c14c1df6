"""Logs as one JSON object per line on standard error."""

import json
import logging
import os
from datetime import UTC, datetime

from aiohttp.http_exceptions import BadHttpMessage

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "message": record.getMessage(),
        }
        entry.update((key, value) for key, value in vars(record).items() if key not in _STANDARD)
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, ensure_ascii=False, default=str)


def _is_our_business(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback when a peer leaves before an RPC's status has been sent, and aiohttp one that quotes a
    malformed request, token and all. Both are the peer's doing.
    """
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, BadHttpMessage) or type(error).__name__ == "ExecuteBatchError")


def configure(service: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(service))
    handler.addFilter(_is_our_business)
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    # These log whole URLs and payloads, which may hold secrets. What goes wrong in them reaches the call anyway.
    for library in ("a2a", "httpcore", "httpx", "httpx2", "mcp"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    # gRPC's core writes lines of its own form straight to standard error.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging.captureWarnings(True)
