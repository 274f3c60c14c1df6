"""Reads a handler's signature: which parameter is the context, and whether the rest are the payload or its fields."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from typing import Any

from agentreach.agent import decorators
from agentreach.agent.call_context import HandlerContext
from agentreach.errors import InputRequired

_UNTYPED = (Parameter.empty, Any, object)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)
_ITERATORS = {
    getattr(collections.abc, kind + name) for kind in ("", "Async") for name in ("Iterable", "Iterator", "Generator")
}


class Signature:
    """`payload_type` is what a payload must fit, or None if anything will do. `call` takes a value of it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.name = getattr(function, "__name__", repr(function))
        innermost = decorators.innermost(function)
        self._is_wrapped = innermost is not decorators.body_of(function)
        self._namespace = getattr(innermost, "__globals__", {})
        signature = decorators.signature_of(function)
        self._returns = signature.return_annotation
        # What a partial has bound is not the caller's to replace.
        bound = function.keywords if isinstance(function, partial) else {}
        self._parameters = [each for each in signature.parameters.values() if each.name not in bound]
        if self._parameters and self._parameters[0].name == "self":
            raise TypeError(f"{self.name} needs its object: declare it as in agent.capability(id)(service.{self.name})")
        self._context = self._find_context()
        self._data = [each for each in self._parameters if each is not self._context]
        self.takes_fields = not self._takes_whole_payload()
        self.payload_name = "" if self.takes_fields else self._data[0].name
        self.payload_type = self._fields_model() if self.takes_fields else self._type_of(self._data[0])
        self.payload_default = Parameter.empty if self.takes_fields else self._data[0].default
        self._by_position = self._find_positional()
        self.call: Callable[[Any, HandlerContext], Any] = self._call_by_name
        if not self.takes_fields and self._parameters[0] is self._data[0]:
            if self._context is None:
                self.call = lambda value, _: function(value)
            elif self._context is self._parameters[1] and self._context.kind is not Parameter.KEYWORD_ONLY:
                self.call = function

    def _find_context(self) -> Parameter | None:
        for each in self._parameters:
            if each.name == "ctx" or self._is_context_type(each.annotation):
                return each
        if len(self._parameters) < 2:
            return None
        first, second = self._parameters[:2]
        if first.kind is Parameter.VAR_POSITIONAL or second.kind is Parameter.VAR_POSITIONAL:
            return second  # A decorator's wrapper, which hides the signature.
        if (first.name, second.name) == ("payload", "context"):
            return second
        is_named_so = second.name.strip("_") in ("", "ctx", "context")
        if is_named_so and not self._is_known(second.annotation):
            return second
        if second.kind not in _POSITIONAL or self._type_of(second) is not None:
            return None
        if first.name == "payload" or is_named_so:
            return second
        if second.default is Parameter.empty or second.default is None:
            raise TypeError(
                f"in {self.name}, it is unclear whether `{second.name}` is the context or a field of the payload: "
                "name the context `ctx`, and give a field a type"
            )
        return None

    def _is_context_type(self, annotation: Any) -> bool:
        if not self._is_known(annotation):
            return "CallContext" in str(annotation)
        annotation = self._resolved(annotation, include_extras=False)
        return any(inspect.isclass(each) and HandlerContext in each.__mro__ for each in _choices(annotation))

    def _is_known(self, annotation: Any) -> bool:
        """False for a type that is imported for checking alone."""
        try:
            self._resolved(annotation)
        except NameError:
            return False
        return True

    def _takes_whole_payload(self) -> bool:
        if not self._data or self._data[0].kind not in _POSITIONAL:
            return False
        first, *others = self._data
        if type(first.default).__name__ == "FieldInfo":  # Pydantic's, which is slow to import.
            return False
        if not others or first.kind is Parameter.VAR_POSITIONAL:
            return True
        follows_context = self._parameters[1] is self._context
        needs_more = any(each.default is Parameter.empty and each.kind is not Parameter.VAR_KEYWORD for each in others)
        # A decorator may supply what follows the context.
        if needs_more and not (follows_context and self._is_wrapped):
            return False
        if follows_context and (first.name == "payload" or all(each.annotation in _UNTYPED for each in others)):
            return True  # As in `lambda payload, ctx, n=n`.
        if follows_context or first.name == "payload":
            raise TypeError(
                f"in {self.name}, it is unclear whether `{first.name}` is the whole payload or one of its fields: "
                f"for fields, begin the parameters with `*,`; for the whole payload, take (payload, ctx) alone"
            )
        return False

    def _fields_model(self) -> Any:
        from pydantic import ConfigDict, create_model  # It is slow to import.

        named = [each for each in self._data if each.kind is not Parameter.VAR_KEYWORD]
        # A model reserves many names, so its fields have the parameters' only as aliases.
        self._names = {f"field_{each.name}": each.name for each in named}
        fields: dict[str, Any] = {
            field: (self._type_of(each) or Any, ... if each.default is Parameter.empty else each.default)
            for field, each in zip(self._names, named, strict=True)
        }
        config = ConfigDict(
            alias_generator=lambda field: self._names.get(field, field),  # A dataclass's fields come here too.
            extra="forbid" if len(named) == len(self._data) else "allow",
        )
        return create_model(self.name, __config__=config, **fields)

    def _find_positional(self) -> list[str]:
        given = self._parameters if self.takes_fields else [self._data[0], self._context]
        names = [each.name for each in self._parameters if each in given and each.kind is not Parameter.VAR_KEYWORD]
        by_name = not self._is_wrapped or decorators.takes_by_name(self._function, names)
        kinds = [Parameter.POSITIONAL_ONLY] if by_name else _POSITIONAL
        return [each.name for each in self._parameters if each.name in names and each.kind in kinds]

    def _call_by_name(self, value: Any, context: HandlerContext) -> Any:
        if self.takes_fields:
            arguments = (value.model_extra or {}) | {name: getattr(value, key) for key, name in self._names.items()}
        else:
            arguments = {self.payload_name: value}
        if self._context is not None:
            arguments[self._context.name] = context
        positional = [arguments.pop(name) for name in self._by_position]
        return self._function(*positional, **arguments)

    def reply_type(self, streams: bool) -> Any:
        """Of its reply, or of each chunk. None if it does not say."""
        annotation = self._resolved(self._returns)
        if streams:
            is_iterator = typing.get_origin(annotation) in _ITERATORS
            annotation = next(iter(typing.get_args(annotation)), Any) if is_iterator else Any
        choices = [each for each in _choices(annotation) if each is not InputRequired]
        if not choices or any(each in (*_UNTYPED, bytes) for each in choices):
            return None
        return typing.Union[tuple(choices)]  # noqa: UP007

    def _type_of(self, parameter: Parameter) -> Any:
        try:
            annotation = self._resolved(parameter.annotation)
        except NameError as error:
            raise TypeError(
                f"in {self.name}, the type of `{parameter.name}` is needed to check payloads, but {error}: "
                "define or import it at the top of the module, outside `if TYPE_CHECKING`"
            ) from None
        return None if annotation in _UNTYPED else annotation

    def _resolved(self, annotation: Any, include_extras: bool = True) -> Any:
        """One at a time, since others may name types that are imported for checking alone."""
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        return typing.get_type_hints(holder, self._namespace, include_extras=include_extras)["it"]


def _choices(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)
