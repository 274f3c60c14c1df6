"""Reads a handler's signature: which parameter is the context, and whether the rest are the payload or its fields."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from agentreach.agent.call_context import HandlerContext
from agentreach.errors import InputRequired

_UNTYPED = (Parameter.empty, Any, object)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)
_ITERATORS = {
    getattr(collections.abc, kind + name) for kind in ("", "Async") for name in ("Iterable", "Iterator", "Generator")
}


class Signature:
    """`payload_type` is what a payload must fit, or None if anything will do. `call` takes a value of it."""

    def __init__(self, function: Callable[..., Any], body: Callable[..., Any]) -> None:
        self._function = function
        self._name = getattr(function, "__name__", repr(function))
        self._namespace = getattr(inspect.unwrap(body), "__globals__", {})
        signature = inspect.signature(function)
        self._returns = signature.return_annotation
        # What a partial has bound is not the caller's to replace.
        bound = getattr(function, "keywords", {})
        self._parameters = [each for each in signature.parameters.values() if each.name not in bound]
        self._context = self._find_context()
        self._data = [each for each in self._parameters if each is not self._context]
        self.takes_fields = not self._takes_whole_payload()
        self.payload_name = "" if self.takes_fields else self._data[0].name
        self.payload_type = self._fields_model() if self.takes_fields else self._type_of(self._data[0])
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
        if second.kind not in _POSITIONAL or self._type_of(second) is not None:
            return None
        if first.name == "payload" or second.name.strip("_") in ("", "ctx", "context"):
            return second
        if second.default is Parameter.empty or second.default is None:
            raise TypeError(
                f"in {self._name}, it is unclear whether `{second.name}` is the context or a field of the payload: "
                "name the context `ctx`, and give a field a type"
            )
        return None

    def _is_context_type(self, annotation: Any) -> bool:
        try:
            annotation = self._resolved(annotation)
        except NameError:  # It is imported for type checking alone.
            return "CallContext" in annotation
        return any(inspect.isclass(each) and HandlerContext in each.__mro__ for each in _choices(annotation))

    def _takes_whole_payload(self) -> bool:
        if not self._data or self._data[0].kind not in _POSITIONAL:
            return False
        first, *others = self._data
        if not others or first.kind is Parameter.VAR_POSITIONAL:
            return True
        if any(each.default is Parameter.empty and each.kind is not Parameter.VAR_KEYWORD for each in others):
            return False
        follows_context = self._parameters[1] is self._context
        if follows_context and (first.name == "payload" or all(each.annotation in _UNTYPED for each in others)):
            return True  # As in `lambda payload, ctx, n=n`.
        if follows_context or first.name == "payload":
            raise TypeError(
                f"in {self._name}, it is unclear whether `{first.name}` is the whole payload or one of its fields: "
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
            alias_generator=self._names.__getitem__, extra="forbid" if len(named) == len(self._data) else "allow"
        )
        return create_model(self._name, __config__=config, **fields)

    def _call_by_name(self, value: Any, context: HandlerContext) -> Any:
        if self.takes_fields:
            arguments = (value.model_extra or {}) | {name: getattr(value, key) for key, name in self._names.items()}
        else:
            arguments = {self.payload_name: value}
        if self._context is not None:
            arguments[self._context.name] = context
        positional = [arguments.pop(each.name) for each in self._parameters if each.kind is Parameter.POSITIONAL_ONLY]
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
        annotation = self._resolved(parameter.annotation)
        return None if annotation in _UNTYPED else annotation

    def _resolved(self, annotation: Any) -> Any:
        """One at a time, since others may name types that are imported for checking alone."""
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        return typing.get_type_hints(holder, self._namespace, include_extras=True)["it"]


def _choices(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)
