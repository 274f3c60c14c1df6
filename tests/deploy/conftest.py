import pytest

from tests.deploy.api_server import api_server
from tests.deploy.installing import ROOT, SDK, build
from tests.deploy.manifests import K8S
from tests.waiting import eventually


@pytest.fixture(scope="session")
async def wheel(tmp_path_factory):
    return await build(ROOT, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="session")
async def sdk_wheel(tmp_path_factory):
    return await build(SDK, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="session")
async def kubectl(tmp_path_factory):
    """On a cluster that has the namespace, and knows the name of the Prometheus Operator's kind but not its schema."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podmonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "names": {"kind": "PodMonitor", "plural": "podmonitors"},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
        },
    }
    async with api_server(tmp_path_factory.mktemp("api")) as kubectl:
        await kubectl("apply", "-f", K8S / "base/namespace.yaml")
        await kubectl("apply", "-f", "-", stdin=definition)

        async def knows_it():
            return (await kubectl.attempt("get", "podmonitors")).returncode == 0

        await eventually(knows_it, 60)
        yield kubectl


@pytest.fixture(scope="session")
async def objects(kubectl):
    """The core and every component, with the defaults that the API server fills in."""
    return await kubectl.objects("apply", "--kustomize", K8S / "everything")
