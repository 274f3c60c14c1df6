"""Looks through what wraps a handler: a partial, a callable object, or a decorator that uses `functools.wraps`."""

import inspect
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from typing import Any

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def body_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The code that a call runs first."""
    while isinstance(function, partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """The code that the user wrote."""
    if isinstance(function, partial):
        return innermost(function.func)
    wrapped = getattr(function, "__wrapped__", None) or getattr(body_of(function), "__wrapped__", None)
    return innermost(wrapped) if wrapped else body_of(function)


def is_async(body: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body)


def yields(body: Callable[..., Any]) -> bool:
    return inspect.isasyncgenfunction(body) or inspect.isgeneratorfunction(body)


def awaits_context(function: Callable[..., Any]) -> bool:
    """An async wrapper that names the context may use it. Any other only passes it on."""
    names_it = any(each.kind not in _VARIADIC for each in _own_signature(function).parameters.values())
    return (is_async(body_of(function)) and names_it) or is_async(innermost(function))


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """The wrapped function's, unless the wrapper plainly takes more parameters or fewer."""
    wrapped, own = inspect.signature(function), list(_own_signature(function).parameters.values())
    inner = list(wrapped.parameters.values())
    if len(own) == len(inner) or any(each.kind in _VARIADIC for each in own):
        return wrapped
    if own and inner and own[0].name != "ctx":
        own[0] = own[0].replace(annotation=inner[0].annotation)
    return wrapped.replace(parameters=own)


def takes_by_name(function: Callable[..., Any], names: list[str]) -> bool:
    """A wrapper may have other names for the parameters, or only `*args`."""
    try:
        _own_signature(function).bind(**dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _own_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, follow_wrapped=False)
    except ValueError:  # A wrapper in C, such as functools.cache's.
        return inspect.signature(function)
