"""Imports a document and builds its requests in this process, with the code that the command and a router use."""

import json

from jsonschema_rs import JsonTextValidator
from yarl import URL

from agentreach.wire import exact_json
from agentreach.wire.payloads import JSON
from reach_cli.openapi.documents import Documents
from reach_cli.openapi.system import Choices, imported
from reach_cli.options.tenant import Tenant
from reach_common.policy.protocols.http import Options
from reach_common.policy.schema import Policy
from reach_router.adapters import formats
from reach_router.adapters.codecs.http_requests import RequestBuilder

ENDPOINT = "http://127.0.0.1:9"


class Import:
    def __init__(self, source, live=None, others=(), **choices):
        self.notes = []
        tenant = Tenant({live["name"]: live} if live else {}, list(others))
        choices = Choices(**{"name": "api", "endpoint": ENDPOINT} | choices)
        system = imported(Documents(str(source)), choices, tenant, self.notes)
        # As the registry gives it back.
        (self.system,) = Policy.model_validate({"systems": [system]}).document()["systems"]
        self.capabilities = {each["id"]: each for each in self.system["capabilities"]}

    def fits(self, id, payload):
        schema = exact_json.dumps(self.capabilities[id]["input_schema"]).decode()
        return JsonTextValidator(schema, offline=True).is_valid(json.dumps(payload).encode())

    def request(self, id, payload):
        assert self.fits(id, payload), self.capabilities[id]["input_schema"]
        options = Options(**self.capabilities[id]["options"])
        builder = RequestBuilder(URL(self.system["endpoint"]), options, formats.choose("http+json", options).write)
        return builder.build(json.dumps(payload).encode(), JSON)
