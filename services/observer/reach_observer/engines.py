"""The two ways to run the store's SQL: ClickHouse in this process (chDB), or a ClickHouse server over HTTP."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from reach_common import dial

Parameters = Mapping[str, object]

_ANSWER_FORMAT = "JSONEachRow"
_ROWS_FORMAT = "JSONCompactEachRow"
_QUERY_SECONDS = 20
_READERS = 2
_SETTINGS = {
    "max_execution_time": _QUERY_SECONDS,
    "output_format_json_quote_64bit_integers": 0,
    "prefer_column_name_to_alias": 1,
    # Each of these two saves a tenth of the time that a batch takes.
    "optimize_on_insert": 0,
    "precise_float_parsing": 0,
    # Hardly any query comes twice.
    "use_query_condition_cache": 0,
    # A batch is one block, so it is stored whole or not at all, and is known again by its token.
    "input_format_parallel_parsing": 0,
    "async_insert": 0,
    "deduplicate_blocks_in_dependent_materialized_views": 1,
}
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\0": "\\0"})


class EngineError(Exception):
    """ClickHouse refused a statement, or could not be reached."""


class Embedded:
    """Everything runs on threads, the library's loading too. Writes have their own, so queries never hold them up."""

    def __init__(self, folder: Path, threads: int, memory_bytes: int) -> None:
        self._folder, self._threads, self._memory_bytes = folder, threads, memory_bytes
        self._writer, self._readers = ThreadPoolExecutor(1), ThreadPoolExecutor(_READERS)
        self._lock = threading.Lock()
        self._connections: dict[int, Any] = {}

    async def query(self, sql: str, parameters: Parameters) -> bytes:
        """Binds each `{name:Type}`, and answers with one JSON object a line."""
        bound = _as_text(parameters)
        return await self._run(self._readers, lambda link: link.query(sql, _ANSWER_FORMAT, params=bound).bytes())

    async def insert(self, sql: str, rows: bytes, token: str) -> None:
        """Takes one JSON array a line. Rows that come again with the same token are left out."""

        def write(link: Any) -> bytes:
            link.query("SET insert_deduplication_token = {token:String}", params=_as_text({"token": token}))
            with link.send_insert(sql, _ROWS_FORMAT) as insert:
                insert.append(rows)
                insert.finish()
            return b""

        await self._run(self._writer, write)

    async def close(self) -> None:
        def close() -> None:
            for pool in (self._readers, self._writer):
                pool.shutdown(cancel_futures=True)
            for link in self._connections.values():
                link.close()

        await asyncio.to_thread(close)

    async def _run(self, pool: ThreadPoolExecutor, work: Callable[[Any], bytes]) -> bytes:
        try:
            return await asyncio.wrap_future(pool.submit(lambda: work(self._connection())))
        except RuntimeError as error:
            raise EngineError(str(error)) from None

    def _connection(self) -> Any:
        with self._lock:
            if (thread := threading.get_ident()) not in self._connections:
                self._connections[thread] = self._connect()
            return self._connections[thread]

    def _connect(self) -> Any:
        import chdb

        # The process has handlers of its own, which drain it.
        chdb._chdb.set_signal_handlers_enabled(False)  # type: ignore[attr-defined]
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        config = Path(__file__).with_name("embedded.xml")
        link = chdb.connect(f"{self._folder}?config-file={config}&max_server_memory_usage={self._memory_bytes}")
        for name, value in (_SETTINGS | {"max_threads": self._threads}).items():
            link.query(f"SET {name} = {value}")
        return link


class Server:
    """The URL is `http(s)://USER:PASSWORD@HOST:PORT/DATABASE`."""

    def __init__(self, url: URL) -> None:
        dial.check_own_url("ClickHouse", url)
        self._url = url.origin().with_query({"database": url.path.strip("/") or "default", **_SETTINGS})
        self._headers = {"Authorization": aiohttp.encode_basic_auth(url.user or "default", url.password or "")}
        self._session = dial.own_http_session(idle_seconds=2)

    async def query(self, sql: str, parameters: Parameters) -> bytes:
        bound = {f"param_{name}": value for name, value in _as_text(parameters).items()}
        return await self._post({"default_format": _ANSWER_FORMAT, **bound}, sql.encode())

    async def insert(self, sql: str, rows: bytes, token: str) -> None:
        await self._post({"query": f"{sql} FORMAT {_ROWS_FORMAT}", "insert_deduplication_token": token}, rows)

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, options: Mapping[str, str], body: bytes) -> bytes:
        # Without the wait, an error could follow a status of 200.
        url = self._url.update_query({"wait_end_of_query": "1", **options})
        try:
            async with (
                asyncio.timeout(_QUERY_SECONDS + 5),
                self._session.post(url, data=body, headers=self._headers, allow_redirects=False) as response,
            ):
                answer = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise EngineError(f"no answer from {self._url.origin()}: {type(error).__name__}") from None
        if response.status != 200:
            raise EngineError(answer.decode(errors="replace").strip() or f"status {response.status}")
        return answer


Engine = Embedded | Server


def _as_text(parameters: Parameters) -> dict[str, str]:
    """ClickHouse reads a parameter as it would a field of a tab-separated file."""
    return {
        name: value.translate(_ESCAPES) if isinstance(value, str) else str(value) for name, value in parameters.items()
    }
