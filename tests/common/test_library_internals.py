"""The private parts of libraries that the product uses. Before raising a cap in pyproject.toml, see that these pass.

An override or an assignment whose name the library has dropped would do nothing, and raise no error.
"""

import inspect
import re

import aiohttp
import chdb
import pytest
from aiohttp import web
from google.protobuf import json_format
from jmespath.functions import Functions
from jmespath.parser import Parser
from jmespath.visitor import TreeInterpreter
from uvicorn.protocols.http import h11_impl

from reach_router.adapters.codecs import protobuf_bodies
from reach_router.payloads import approval_rules, expressions


@pytest.mark.parametrize(
    ("owner", "attributes"),
    [
        (aiohttp.ClientSession, "_retry_connection"),
        (web.RequestHandler, "_request_in_progress _request_count _current_request _lingering_time"),
        (web.Server, "_loop"),
        (h11_impl.H11Protocol, "cycle"),
        (h11_impl.RequestResponseCycle, "response_complete more_body"),
    ],
)
def test_the_attributes_that_are_read_or_set_are_still_in_use(owner, attributes):
    source = inspect.getsource(owner)
    assert [name for name in attributes.split() if source.count(f"self.{name}") < 2] == []


@pytest.mark.parametrize(
    ("base", "pattern"),
    [
        (Parser, "_token_.*"),
        (Functions, "_func_.*"),
        (TreeInterpreter, "visit_.*"),
        (json_format._Printer, ".*ToJsonObject"),
    ],
)
def test_each_override_still_overrides(base, pattern):
    classes = (each for module in (approval_rules, expressions, protobuf_bodies) for each in vars(module).values())
    ours = [each for each in classes if inspect.isclass(each) and issubclass(each, base) and each is not base]
    names = {name for each in ours for name in vars(each) if re.fullmatch(pattern, name)}
    assert names
    assert [name for name in names - {"_func_omit"} if not hasattr(base, name)] == []  # That one is an addition.


def test_the_functions_that_are_called_or_replaced_exist():
    assert callable(web.AppRunner._make_server)
    assert callable(Parser._do_parse)
    assert callable(chdb._chdb.set_signal_handlers_enabled)
