"""A stand-in for the API server, in the test's own event loop, for faults of the connection."""

import asyncio
import contextlib
import json
import signal
import ssl

import yaml
from aiohttp import web

from rollcall.model.bodies import POD, VIRTUAL_NODE
from rollcall.watch.informer import WatchSpec
from rollcall.watch.watcher import Watcher
from tests.harness.certificates import Authority

HOST = "api.cluster.invalid"
GROUP, _, VERSION = VIRTUAL_NODE.api_version.partition("/")


def resources(*plurals):
    """A discovery document."""
    common = {"singularName": "", "namespaced": True, "verbs": ["list", "watch"]}
    return {"resources": [{"name": each, "kind": each.title(), **common} for each in plurals]}


_SERVED = {"version": VERSION, "groupVersion": VIRTUAL_NODE.api_version}
_DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/api/v1": resources("namespaces", POD.plural),
    "/apis": {"groups": [{"name": GROUP, "versions": [_SERVED], "preferredVersion": _SERVED}]},
    f"/apis/{VIRTUAL_NODE.api_version}": resources(VIRTUAL_NODE.plural),
}


class StubApi:
    """Lists `items` for any kind, holds each watch open in silence, and echoes each write."""

    def __init__(self, folder):
        self.intercept = lambda request: None
        """May return a response to give instead."""
        self.items = []
        self.version = 1
        self.requests = []
        self.prefix = ""
        self.url = None
        self.authority = Authority(folder)
        self._path = folder / "kubeconfig"

    def kubeconfig(self, user=None, **cluster):
        trust = {"certificate-authority": str(self.authority.path)}
        cluster = {"server": self.url + self.prefix} | trust | cluster
        content = {
            "current-context": "stub",
            "contexts": [{"name": "stub", "context": {"cluster": "stub", "user": "stub"}}],
            "clusters": [{"name": "stub", "cluster": cluster}],
            "users": [{"name": "stub", "user": user or {}}],
        }
        self._path.write_text(yaml.safe_dump(content))
        return str(self._path)

    def tls(self):
        """A server's context, for 127.0.0.1 and HOST, that asks for a client's certificate."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self.authority.issue("server", HOST)[:2])
        tls.load_verify_locations(self.authority.path)
        tls.verify_mode = ssl.CERT_OPTIONAL
        return tls

    def watches(self):
        return [each for each in self.requests if "watch" in each.query]

    @contextlib.asynccontextmanager
    async def serving(self):
        self._closing = asyncio.Event()
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=self.tls()).start()
        self.port = runner.addresses[0][1]
        self.url = f"https://127.0.0.1:{self.port}"
        try:
            yield self
        finally:
            self._closing.set()
            await runner.cleanup()

    async def _answer(self, request):
        self.requests.append(request)
        body = await request.read()
        if (response := self.intercept(request)) is not None:
            return response
        if request.method != "GET":
            return web.json_response(json.loads(body))
        if "watch" in request.query:
            response = web.StreamResponse()
            await response.prepare(request)
            await self._closing.wait()
            return response
        listing = {"metadata": {"resourceVersion": str(self.version)}, "items": self.items}
        return web.json_response(_DISCOVERY.get(request.path.removeprefix(self.prefix), listing))


class Plugin:
    """An exec plugin that notes what it is told each time that it runs."""

    VERSION = "client.authentication.k8s.io/v1"

    def __init__(self, folder):
        self._path, self._log = folder / "plugin.sh", folder / "plugin.log"
        self._log.touch()

    def user(self, **fields):
        plugin = {"apiVersion": self.VERSION, "command": "sh", "args": [str(self._path)]}
        return {"exec": plugin | {"interactiveMode": "Never"} | fields}

    def does(self, script):
        self._path.write_text(f'echo "$(printenv KUBERNETES_EXEC_INFO)" >> {self._log}\n{script}\n')

    def answers(self, first="", **status):
        reply = {"apiVersion": self.VERSION, "kind": "ExecCredential", "status": status}
        self.does(f"{first}\ncat <<END\n{json.dumps(reply)}\nEND")

    def told(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]

    def runs(self):
        return len(self.told())


@contextlib.asynccontextmanager
async def watching(kube, kind=POD, **options):
    """Run Kopf on one kind. Yield the watcher, the UIDs that it has seen, and its task."""
    seen = set()
    spec = WatchSpec(
        kind,
        lambda body: seen.add(body["metadata"]["uid"]),
        seen.discard,
        affects_exports=True,
        **options,
    )
    watcher = Watcher([spec], [], kube)
    task = asyncio.create_task(watcher.run(lambda: None))
    try:
        yield watcher, seen, task
    finally:
        task.cancel()
        await asyncio.wait([task])
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().remove_signal_handler(number)


def item(uid):
    return {"metadata": {"uid": uid, "name": uid, "namespace": "shop", "resourceVersion": "2"}}


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
