"""Each operation of ReadMe's example documents (MIT) sends what the document describes, as openapi-core reads it.

OPENAPI_DOCUMENTS names a folder to take the documents from, in place of their npm package.
"""

import base64
import os
import re
import subprocess
import tarfile
from pathlib import Path

import pytest
from openapi_core import Config, OpenAPI
from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest
from ruamel.yaml import YAML
from werkzeug.test import EnvironBuilder

from agentreach.testing import programs
from tests.openapi.importing import ENDPOINT, Import

VERSION = "8.2.2"
CONTENT = b"\x89PNG\r\n\x00\xff"
TEXTS = {"date-time": "2027-01-02T03:04:05Z", "date": "2027-01-02"}
COOKIES = ["/cookies", "Cookie: primitive=blue; array=blue; array=blue; name=blue; description=blue"]
QUERY = "primitive=blue&array=blue&array=blue&name=blue&description=blue"
# What openapi-core cannot read back: exploded objects, the styles matrix, label and spaceDelimited, parts that have
# a style or a number, and a header with an underscore. These follow the specification's table of styles.
LITERAL = {
    "deletePet": ["/pet/7", "api_key: blue"],
    "cookies_standard": COOKIES,
    "cookies_form_exploded": COOKIES,
    "paths_matrix_nonExploded": [
        "/anything/path/matrix/;primitive=blue/;array=blue,blue/;object=name,blue,description,blue"
    ],
    "paths_matrix_exploded": [
        "/anything/path/matrix/;primitive=blue/;array=blue;array=blue/;name=blue;description=blue"
    ],
    "paths_label_nonExploded": ["/anything/path/label/.blue/.blue,blue/.name,blue,description,blue"],
    "paths_label_exploded": ["/anything/path/label/.blue/.blue.blue/.name=blue.description=blue"],
    "query_standard": [f"/anything/query?{QUERY}"],
    "query_form_exploded": [f"/anything/query/form?{QUERY}"],
    "query_spaceDelimited_nonExploded": [
        "/anything/query/spaceDelimited?array=blue%20blue&object=name%20blue%20description%20blue"
    ],
    "formData_form_nonExploded": [
        "/anything/form-data/form",
        "primitive=blue",
        "array=blue,blue",
        "object=foo,blue,bar,blue",
    ],
    "form_data_form_exploded": [
        "/anything/form-data/form",
        "primitive=blue",
        "array=blue",
        "array=blue",
        "foo=blue",
        "bar=blue",
    ],
    "formData_spaceDelimited_nonExploded": [
        "/anything/form-data/spaceDelimited",
        "array=blue blue",
        "object=foo blue bar blue",
    ],
    "form_data_pipeDelimited_nonExploded": [
        "/anything/form-data/pipeDelimited",
        "array=blue|blue",
        "object=foo|blue|bar|blue",
    ],
    "form_data_deepObject_exploded": [
        "/anything/form-data/deepObject",
        *(f"{name}=blue" for name in ("primitive", "array[0]", "array[1]", "object[foo]", "object[bar]")),
    ],
    "post-anything-multipart-formdata": [
        "/anything/multipart-formdata",
        "orderId=7",
        "userId=7",
        f"documentFile={CONTENT.decode('latin-1')}",
    ],
}


@pytest.fixture(scope="module")
async def folder(tmp_path_factory):
    if given := os.environ.get("OPENAPI_DOCUMENTS"):
        return Path(given)
    archive, folder = (
        programs.cache_folder() / f"readme-oas-examples-{VERSION}.tgz",
        tmp_path_factory.mktemp("documents"),
    )
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        npm = await programs.find("npm", "nodejs=22")
        with_node = os.environ | {"PATH": f"{npm.parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run([npm, "pack", f"@readme/oas-examples@{VERSION}"], cwd=archive.parent, env=with_node, check=True)
    with tarfile.open(archive) as package:
        for name in ("petstore", "parameters-style", "file-uploads", "schema-circular"):
            (folder / f"{name}.yaml").write_bytes(package.extractfile(f"package/3.0/yaml/{name}.yaml").read())
    return folder


def example(schema, root, depth=0):
    """A value for every field."""
    schema = root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    if "enum" in schema:
        return schema["enum"][0]
    if "base64" in schema.get("properties", ()):
        return {"base64": base64.b64encode(CONTENT).decode(), "filename": "a.png"}
    match schema.get("type"):
        case "object":
            fields = schema.get("properties", {}) if depth < 4 else {}
            return {name: example(each, root, depth + 1) for name, each in fields.items()}
        case "array":
            return [example(schema["items"], root, depth + 1)] * 2
        case "integer":
            return 7
        case "boolean":
            return True
    return TEXTS.get(schema.get("format"), "blue")


def as_read(value):
    """As the validator gives it back."""
    if isinstance(value, dict):
        return CONTENT if "base64" in value else {name: as_read(each) for name, each in value.items()}
    return list(map(as_read, value)) if isinstance(value, list) else value


def read(document, path, request):
    """The request's parameters and body, by a validator that knows only this path."""
    operation = document["paths"][path][request.method.lower()]
    # OpenAPI says to ignore a parameter of this name, and openapi-core does not.
    parameters = [each for each in operation.get("parameters", ()) if each["name"] != "Authorization"]
    item = {request.method.lower(): operation | {"security": [], "parameters": parameters}}
    alone = document | {"servers": [{"url": ENDPOINT}], "paths": {path.partition("#")[0]: item}}
    formats = dict.fromkeys(TEXTS, str)
    validator = OpenAPI.from_dict(alone, Config(spec_validator_cls=None, extra_format_unmarshallers=formats))
    url, arguments = request.url, {"method": request.method, "headers": request.headers, "data": request.body}
    received = EnvironBuilder(url.raw_path, ENDPOINT, url.raw_query_string, **arguments).get_request()
    received.get_data()
    result = validator.unmarshal_request(WerkzeugOpenAPIRequest(received))
    result.raise_for_errors()
    found = result.parameters
    return {**found.path, **found.query, **found.header, **found.cookie}, result.body


def as_text(request):
    """The target, the headers, and each part of a form as `name=content`."""
    headers = [f"{name}: {value}" for name, value in request.headers.items() if "multipart/form-data" not in value]
    parts = re.findall(rb'; name="(.*?)".*?\r\n\r\n(.*?)\r\n--', request.body or b"", re.DOTALL)
    return [request.url.raw_path_qs, *headers, *(b"=".join(each).decode("latin-1") for each in parts)]


@pytest.mark.parametrize("name", ["petstore", "parameters-style", "file-uploads", "schema-circular"])
def test_each_operation_sends_what_its_document_describes(folder, name):
    result, text = Import(folder / f"{name}.yaml"), (folder / f"{name}.yaml").read_text()
    # openapi-core would fill in the default of a read-only field, and then refuse it.
    document = YAML(typ="safe").load(re.sub(r"\n +default: .+", "", text))
    operations = [(path, method) for path, item in document["paths"].items() for method in item]
    assert not [note for note in result.notes if "Left out" in note]
    for (path, method), (id, capability) in zip(operations, result.capabilities.items(), strict=True):
        payload = example(capability["input_schema"], capability["input_schema"])
        request = result.request(id, payload)
        assert (request.method, capability.get("idempotent", False)) == (method.upper(), method == "get")
        if id in LITERAL:
            assert as_text(request) == LITERAL[id]
        else:
            parameters, body = read(document, path, request)
            assert parameters | ({"body": body} if "body" in payload else body or {}) == as_read(payload), id
