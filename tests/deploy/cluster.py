"""The manifests at work: every pod in namespaces of its own, with what users bring to a cluster around them."""

import asyncio
import contextlib
import json
import os
import shutil
import ssl
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from reach_embedder.model import _BLEND
from reach_embedder.transformer import _fetch
from tests.deploy.installing import conda_forge, dockerfile, new_environment, run
from tests.deploy.manifests import K8S, NAMESPACE, named, of_kind, pods_of
from tests.deploy.network import NODE, Host, Network
from tests.deploy.pods import Image, Pod

ALERTS_TOKEN = "what-alertmanager-sends"
PARTNER = "http://partner:8080"

_MOST_USED = (
    "reach_cli.__main__, reach_gateway.server, reach_ledger.__main__, reach_router.__main__, alembic.command, psycopg"
)

_POSTGRESQL = """
initdb --pgdata=/tmp/data --username=reach --auth=trust --encoding=UTF8 --locale=C --no-sync
echo 'hostssl all all all trust' > /tmp/data/pg_hba.conf
exec postgres -D /tmp/data -h 0.0.0.0 -k '' -l -c ssl_cert_file=/tls/tls.crt -c ssl_key_file=/tls/tls.key
"""
# A back-office system, and a chat robot. It answers with what it got, and logs that.
_PARTNER = """
import http.server

class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        print(self.path, body.decode(), flush=True)
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Type: application/json\\r\\n\\r\\n" + body)

    do_GET = do_POST

http.server.ThreadingHTTPServer(("0.0.0.0", 8080), Echo).serve_forever()
"""


def _outside(name, command, certificate):
    """A server beyond the cluster, which is run like a pod."""
    container = {
        "image": name,
        "command": command,
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}, {"name": "tmp", "mountPath": "/tmp"}],
    }
    spec = {
        "containers": [container],
        "securityContext": dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), 65534),
        "volumes": [{"name": "tls", "secret": {"secretName": certificate, "defaultMode": 0o440}}, {"name": "tmp"}],
    }
    return {"metadata": {"name": name}, "spec": spec}


class Cluster:
    """`pods` are the manifests' own. `shop` may call, `prometheus` may scrape, and `stranger` may do nothing."""

    def __init__(self, kubectl, objects, folder):
        self._kubectl, self.objects, self._folder = kubectl, objects, folder
        self.keys = folder / "keys"

    def of(self, workload):
        return [pod for pod in self.pods if pod.name.rpartition("-")[0] == workload]

    @contextlib.asynccontextmanager
    async def running(self, wheel):
        assert not os.geteuid(), "making network namespaces needs root"
        assert all(map(shutil.which, ("ip", "nft", "nsenter"))), "this needs iproute2, nftables and util-linux"
        await self._plan(await self._images(wheel))
        try:
            await self.network.open()
            await self._first_start()
            yield self
        finally:
            await asyncio.gather(*(pod.kill() for pod in (*self.pods, self._database, self.partner)))
            await self.network.close()
            # The logs stay, and the gigabytes go.
            for folder in (self._folder / "image", *(pod.folder for pod in self.pods)):
                shutil.rmtree(folder, ignore_errors=True)

    async def reach(self, *arguments, stdin=""):
        """Runs the command in a registry's pod as the admin, as the Kubernetes page does."""
        script = 'REACH_TOKEN=$REACH_ADMIN_TOKEN exec reach "$@"'
        return json.loads(
            await self.of("registry")[0].exec("sh", "-c", script, "reach", *arguments, "--json", stdin=stdin)
        )

    async def token(self, agent, *scopes):
        return (await self.reach("token", "create", "--agent", agent, *scopes))["token"]

    def tls(self, certificate=None, authority="reach-ca"):
        context = ssl.create_default_context(cafile=self.keys / authority / "tls.crt")
        if certificate:
            context.load_cert_chain(self.keys / certificate / "tls.crt", self.keys / certificate / "tls.key")
        return context

    async def ask(self, service, port, path, body=None, *, host=None, certificate="shop-tls", **headers):
        """An HTTPS request to a Service, by default from the shop and with the admin token."""
        name = f"{service}.{NAMESPACE}.svc"
        token = (self.keys / "first-token/token").read_text()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"} | headers
        options = {"tls": self.tls(certificate), "name": name, "body": body, "headers": headers}
        return await (host or self.shop).request(self.network.names(None)[name], port, path, **options)

    async def _images(self, wheel):
        """What the Dockerfile makes, but on this machine's system and from the wheel."""
        version = dockerfile("FROM")[-1].removeprefix("python:").removesuffix("-slim")
        (extras,) = (argument.removeprefix("EXTRAS=") for argument in dockerfile("ARG"))
        environment, inside = self._folder / "image", dockerfile("COPY")[-1].split()[-1]
        await new_environment(environment, version, f"{wheel}[{extras}]")
        # Pods cannot store bytecode, and compiling all of it, as pip does, would take longer than the tests.
        await run(environment / "bin/python", "-c", f"import {_MOST_USED}")
        variables = dict(line.split("=", 1) for line in dockerfile("ENV"))
        own = Image({inside: environment}, json.loads(*dockerfile("ENTRYPOINT")), variables)
        etcd, postgres = await conda_forge("etcd", "etcd"), await conda_forge("postgres", "postgresql")
        return {
            "agent-reach-mesh": own,
            "etcd": Image({}, environment={"PATH": str(etcd.parent)}),
            "partner": own,
            "database.agents.internal": Image({}, environment={"PATH": f"{postgres.parent}:/usr/bin"}),
        }

    async def _plan(self, images):
        addresses = (f"{NODE.removesuffix('1')}{number}" for number in range(2, 255))
        bubblewrap = await conda_forge("bwrap", "bubblewrap")

        def pod(manifest):
            image = Path(manifest["spec"]["containers"][0]["image"]).name.partition(":")[0]
            return Pod(manifest, next(addresses), self._folder, images[image], bubblewrap)

        self.pods = [pod(manifest) for manifest in pods_of(self.objects)]
        self._database = pod(_outside("database.agents.internal", ["sh", "-ec", _POSTGRESQL], "database-tls"))
        self.partner = pod(_outside("partner", ["python", "-c", _PARTNER], "shop-tls"))
        others = {
            "shop": {"agent-reach/access": "true"},
            "prometheus": {"agent-reach/monitoring": "true"},
            "stranger": {},
        }
        self.shop, self.prometheus, self.stranger = (Host(name, next(addresses), self._folder, name) for name in others)
        self.network = Network(
            Host("node", NODE, self._folder),
            [*self.pods, self._database, self.partner, self.shop, self.prometheus, self.stranger],
            others | {NAMESPACE: named(self.objects, "Namespace", NAMESPACE)["metadata"]["labels"]},
            of_kind(self.objects, "Service"),
            of_kind(self.objects, "NetworkPolicy"),
        )

    async def _first_start(self):
        for name in ([], ["inventory-service"], ["shop"], ["database"]):
            await self._kubectl(
                "-n", NAMESPACE, "apply", "-f", "-", stdin=await run(K8S / "secrets.sh", self.keys, *name)
            )
        url = f"postgresql://reach@{self._database.name}/postgres?sslmode=verify-full&sslrootcert=/etc/reach/database/ca.crt"
        await self._secret("ledger-database", {"url": url, "ca.crt": (self.keys / "reach-ca/tls.crt").read_text()})
        await self._copy_models()
        # These wait for Secrets with tokens, which only a running registry can make.
        waiting = self.of("patrol") + self.of("inventory-service")
        await self._start([self._database, self.partner, *(pod for pod in self.pods if pod not in waiting)])
        await self._secret(
            "inventory-service", {"token": await self.token("inventory-service", "--offer", "check-inventory")}
        )
        alerts = {"alerts-token": ALERTS_TOKEN, "alerts-channel": "webhook", "alerts-url": f"{PARTNER}/robot"}
        await self._secret("patrol", {"tokens": await self.token("patrol", "--role", "viewer"), **alerts})
        await self._start(waiting)

    async def _copy_models(self):
        """Puts into the embedder's volume what it would download, since no pod here has a way out."""
        for name in _BLEND:
            model = (await asyncio.to_thread(_fetch, name)).parents[1]
            for pod in self.of("embedder"):
                copy = pod.folder / "models/hub" / model.relative_to(HF_HUB_CACHE)
                await asyncio.to_thread(shutil.copytree, model, copy, ignore=shutil.ignore_patterns("blobs"))

    async def _secret(self, name, values):
        literals = (f"--from-literal={key}={value}" for key, value in values.items())
        await self._kubectl("-n", NAMESPACE, "create", "secret", "generic", name, *literals)

    async def _start(self, pods):
        stored = await self._kubectl.objects("-n", NAMESPACE, "get", "secrets,configmaps")
        for pod in pods:
            pod.prepare(stored, self.network.names(pod.namespace))
            await pod.process.start()
        for pod in pods:
            await pod.ready(self.network.node)
