"""The one vocabulary of failures, and its translation to and from gRPC and HTTP."""

from collections.abc import Iterable
from typing import Any, NoReturn, cast

import grpc
from grpc import StatusCode

from agentreach.v1.envelope_pb2 import Candidate, Error

_STATUSES = {
    "INPUT_REQUIRED": (200, StatusCode.FAILED_PRECONDITION),
    "AWAITING_APPROVAL": (202, StatusCode.FAILED_PRECONDITION),
    "INVALID": (400, StatusCode.INVALID_ARGUMENT),
    "UNAUTHENTICATED": (401, StatusCode.UNAUTHENTICATED),
    "FORBIDDEN": (403, StatusCode.PERMISSION_DENIED),
    "DENIED": (403, StatusCode.PERMISSION_DENIED),
    "UNMATCHED": (404, StatusCode.NOT_FOUND),
    "NOT_FOUND": (404, StatusCode.NOT_FOUND),
    "AMBIGUOUS": (409, StatusCode.FAILED_PRECONDITION),
    "KEY_CONFLICT": (409, StatusCode.ALREADY_EXISTS),
    "EXPIRED": (410, StatusCode.FAILED_PRECONDITION),
    "TOO_LARGE": (413, StatusCode.RESOURCE_EXHAUSTED),
    "REJECTED": (422, StatusCode.FAILED_PRECONDITION),
    "RATE_LIMITED": (429, StatusCode.RESOURCE_EXHAUSTED),
    "CANCELLED": (499, StatusCode.CANCELLED),
    "AGENT_ERROR": (502, StatusCode.INTERNAL),
    "OUTCOME_UNKNOWN": (502, StatusCode.UNKNOWN),
    "NO_INSTANCE": (503, StatusCode.UNAVAILABLE),
    "BREAKER_OPEN": (503, StatusCode.UNAVAILABLE),
    "OVERLOADED": (503, StatusCode.UNAVAILABLE),
    "UNAVAILABLE": (503, StatusCode.UNAVAILABLE),
    "TIMEOUT": (504, StatusCode.DEADLINE_EXCEEDED),
    "LOOP": (508, StatusCode.ABORTED),
}
_NEVER_RAN = {"RATE_LIMITED", "NO_INSTANCE", "BREAKER_OPEN", "OVERLOADED", "UNAVAILABLE"}
_MAX_MESSAGE_CHARACTERS = 4096
_MAX_PROMPT_CHARACTERS = 64 * 1024
_ERROR_TRAILER = "reach-error-bin"
# gRPC drops a response whose trailers pass 8 KiB, and the message travels in them twice.
_TRAILER_MESSAGE_BYTES = 1000
_TRAILER_ERROR_BYTES = 3500


class ReachError(Exception):
    """A failure with a `code` such as UNMATCHED or TIMEOUT.

    `retryable` says that sending the same request again is safe and may succeed. `payload` is the
    body that came with an agent's rejection.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        retryable: bool | None = None,
        trace_id: str = "",
        retry_after: float = 0,
        candidates: Iterable[Candidate] = (),
        payload: Any = None,
    ) -> None:
        # A message may quote a whole payload, and must still fit into a frame.
        message = message[: _MAX_PROMPT_CHARACTERS if code == "INPUT_REQUIRED" else _MAX_MESSAGE_CHARACTERS]
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.retryable = code in _NEVER_RAN if retryable is None else retryable
        self.trace_id = trace_id
        self.retry_after = retry_after
        self.candidates = list(candidates)
        self.payload = payload
        self.session_id = ""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def http_status(self) -> int:
        return _STATUSES[self.code][0]

    def to_proto(self) -> Error:
        return Error(
            code=self.code,
            # A message may quote bad input, which protobuf would refuse to carry.
            message=self.message.encode(errors="replace").decode(),
            retryable=self.retryable,
            trace_id=self.trace_id,
            retry_after_seconds=self.retry_after,
            candidates=self.candidates,
            session_id=self.session_id,
        )

    @classmethod
    def from_proto(cls, error: Error, payload: Any = None) -> "ReachError":
        if error.code == "INPUT_REQUIRED":
            question = InputRequired(error.message, payload)
            question.trace_id, question.session_id = error.trace_id, error.session_id
            return question
        return cls(
            error.code,
            error.message,
            retryable=error.retryable,
            trace_id=error.trace_id,
            retry_after=error.retry_after_seconds,
            candidates=error.candidates,
            payload=payload,
        )

    @classmethod
    def from_rpc(cls, failure: grpc.RpcError, peer: str) -> "ReachError":
        """The error that `abort` sent, or UNAVAILABLE if the RPC failed on its way to `peer`."""
        for key, value in cast(Iterable[tuple[str, bytes]], failure.trailing_metadata() or ()):
            if key == _ERROR_TRAILER:
                return cls.from_proto(Error.FromString(value))
        if failure.code() == StatusCode.RESOURCE_EXHAUSTED:
            return cls("TOO_LARGE", f"{peer} refused the request: {failure.details()}")
        return cls("UNAVAILABLE", f"cannot reach {peer}: {failure.details()}")

    async def abort(self, context: grpc.aio.ServicerContext[Any, Any]) -> NoReturn:
        error = self.to_proto()
        error.message = error.message.encode()[:_TRAILER_MESSAGE_BYTES].decode(errors="ignore")
        while error.ByteSize() > _TRAILER_ERROR_BYTES:
            del error.candidates[-1]
        trailers = ((_ERROR_TRAILER, error.SerializeToString()),)
        await context.abort(_STATUSES[self.code][1], f"{self.code}: {error.message}", trailers)


class ApprovalPending(ReachError):
    """A person must decide first. The call has become `task`, which gives the answer in the end."""

    task: Any
    """A Task, or from blocking code a SyncTask."""


class InputRequired(ReachError):
    """A handler raises it to end its turn with a question, and the caller gets it raised in turn.

    The caller answers by calling again with `session_id`, which leads to the same instance.
    """

    def __init__(self, prompt: str, payload: Any = None) -> None:
        if not isinstance(prompt, str):
            raise TypeError("the prompt must be text; put other data in `payload`")
        super().__init__("INPUT_REQUIRED", prompt, payload=payload)
        self.args = (prompt,)
        self.prompt = prompt
        self.chunks: list[Any] = []
        """For the caller of `call`: what the agent streamed before it asked."""


class Rejected(Exception):
    """Raised by a handler to turn a request down. It is neither retried nor held against the agent."""

    def __init__(self, message: str, payload: Any = None) -> None:
        super().__init__(message)
        self.payload = payload


class Retryable(Exception):
    """Raised by a handler that has done nothing yet, so that even a write may be tried again."""
