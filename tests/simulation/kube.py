"""An API server in memory, with the watch and the client through which the operator sees it."""

import asyncio
import itertools
import json
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tests.harness import format_1
from tests.simulation.names import CONFIG_MAP, EVENT, POD, SERVICE, STATE_NAMESPACE
from tests.simulation.seams import KubeError

_PATH = re.compile(r"/apis?/(.*?v1\w*)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(/status)?")


def merged(body, patch):
    """A JSON merge patch. Bodies are never changed in place, so they can be shared."""
    if not isinstance(patch, dict):
        return patch
    result = dict(body) if isinstance(body, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def conditions_of(body):
    return {each["type"]: each for each in (body.get("status") or {}).get("conditions") or ()}


def with_conditions(body, conditions):
    """A strategic merge of conditions, which go by their type."""
    every = conditions_of(body)
    for each in conditions:
        every[each["type"]] = merged(every.get(each["type"]), each)
    return merged(body, {"status": {"conditions": list(every.values())}})


class ApiServer:
    def __init__(self, loop):
        self.watchers = []
        """Each is called with a kind, a body, and whether that object has now gone."""
        self._loop = loop
        self._objects = {}
        self._versions = itertools.count(1)

    def get(self, kind, namespace, name):
        return self._objects.get(kind, {}).get((namespace, name))

    def list(self, kind):
        return list(self._objects.get(kind, {}).values())

    def record_maps(self):
        found = self.list(CONFIG_MAP)
        return [each for each in found if each["metadata"]["name"].startswith(format_1.NAME)]

    def records(self):
        """Those of both formats."""
        return [json.loads(text) for each in self.record_maps() for text in each["data"].values()]

    def put_records_in_format_1(self, *, keep_format_2):
        """As before an upgrade, or with `keep_format_2`, before one that follows a rollback."""
        metadata = {"namespace": STATE_NAMESPACE, "name": format_1.NAME, "uid": "uid-format-1"}
        newest_last = sorted(self.records(), key=lambda record: record["version"])
        self._store(CONFIG_MAP, {"metadata": metadata, "data": format_1.data_of(newest_last)})
        for each in self.record_maps():
            if not keep_format_2 and each["metadata"]["name"] != format_1.NAME:
                self.remove(CONFIG_MAP, each)

    def create(self, kind, body):
        metadata, number = body["metadata"], next(self._versions)
        name = metadata.get("name") or f"{metadata['generateName']}{number}"
        if self.get(kind, metadata.get("namespace"), name):
            raise KubeError(409, f"{name} already exists")
        given = {"name": name, "uid": f"uid-{number}", "creationTimestamp": self._loop.timestamp()}
        if kind != SERVICE:
            given["generation"] = 1
        return self._store(kind, merged(body, {"metadata": given}))

    def update(self, kind, body):
        metadata = body["metadata"]
        before = self.get(kind, metadata.get("namespace"), metadata["name"])
        if body == before:
            return before
        deleted = "deletionTimestamp" in metadata
        newly_deleted = deleted and "deletionTimestamp" not in before["metadata"]
        if "generation" in metadata and (body.get("spec") != before.get("spec") or newly_deleted):
            body = merged(body, {"metadata": {"generation": metadata["generation"] + 1}})
        # A pod that is being deleted waits for its kubelet, and anything else for its finalizers.
        gone = deleted and kind != POD and not metadata.get("finalizers")
        return self._store(kind, body, gone=gone)

    def delete(self, kind, body):
        if "deletionTimestamp" not in body["metadata"]:
            now = self._loop.timestamp()
            self.update(kind, merged(body, {"metadata": {"deletionTimestamp": now}}))

    def remove(self, kind, body):
        """As a forced deletion does."""
        self._store(kind, body, gone=True)

    def patch(self, kind, namespace, name, patch, *, of_status):
        if (body := self.get(kind, namespace, name)) is None:
            return None
        metadata, asked = body["metadata"], patch.get("metadata", {})
        if asked.get("resourceVersion") not in (None, metadata["resourceVersion"]):
            raise KubeError(409, "the object has been modified")
        if asked.get("uid") not in (None, metadata["uid"]):
            raise KubeError(422, "metadata.uid: field is immutable")
        added = set(asked.get("finalizers") or ()) - set(metadata.get("finalizers", ()))
        if added and "deletionTimestamp" in metadata:
            raise KubeError(422, "no new finalizers can be added if the object is being deleted")
        if of_status and kind == POD:
            return self.update(kind, with_conditions(body, patch["status"]["conditions"]))
        part = {key: value for key, value in patch.items() if (key == "status") == of_status}
        return self.update(kind, merged(body, part))

    def _store(self, kind, body, *, gone=False):
        if sum(len(key + text) for key, text in body.get("data", {}).items()) > 2**20:
            raise KubeError(422, "may not be more than 1048576 bytes")
        body = merged(body, {"metadata": {"resourceVersion": str(next(self._versions))}})
        objects = self._objects.setdefault(kind, {})
        place = body["metadata"].get("namespace"), body["metadata"]["name"]
        objects[place] = body
        if gone:
            del objects[place]
        for watcher in self.watchers:
            watcher(kind, body, gone)
        return body


class Watch:
    """Feeds one replica. Events come late, in order within a kind and in none between kinds."""

    def __init__(self, api, loop, delay, handlers, heard):
        self._api = api
        self._loop = loop
        self._delay = delay
        self._handlers = handlers
        self._heard = heard
        self._backlog = {kind: [] for kind in handlers}
        for kind in handlers:
            self._backlog[kind] = [(0, body, False) for body in api.list(kind)]
        api.watchers.append(self._on_event)

    def close(self):
        self._api.watchers.remove(self._on_event)
        self._backlog = {}

    def catch_up(self):
        """As a new leader does, by listing every kind again."""
        for kind in self._backlog:
            self._deliver(kind, float("inf"))

    def _on_event(self, kind, body, gone):
        if kind in self._backlog:
            backlog = self._backlog[kind]
            due = max(self._loop.now + self._delay(), backlog[-1][0] if backlog else 0)
            backlog.append((due, body, gone))
            self._loop.call_at(due, self._deliver, kind, due)

    def _deliver(self, kind, until):
        backlog, (put, drop) = self._backlog.get(kind), self._handlers[kind]
        while backlog and backlog[0][0] <= until:
            _, body, gone = backlog.pop(0)
            self._heard(kind, body, gone)
            if gone:
                drop(body["metadata"]["uid"])
            else:
                put(body)


@dataclass
class KubeFault:
    action: str
    """`error`, which changes nothing, or `lose-reply`, which comes after the change."""
    resource: str = "*"
    """A glob, on such as `configmaps` or `pods/status`."""
    times: float = float("inf")
    verbs: tuple = ("get", "create", "patch")


class Client:
    """What the operator is given as its Kube."""

    def __init__(self, simulation, check_term):
        self._simulation = simulation
        self._api = simulation.api
        self._check_term = check_term

    async def get(self, path):
        kind, namespace, name, _ = _parse(path)
        if kind == CONFIG_MAP and not self._api.get(kind, namespace, name):
            return None  # at once, or dozens of empty shards would take most of the crashes
        return await self._request("get", path, "", lambda: self._api.get(kind, namespace, name))

    async def list(self, kind, namespace, *, fieldSelector):  # noqa: N803
        found = await self.get(kind.path(namespace, fieldSelector.partition("=")[2]))
        return ([found], found["metadata"]["resourceVersion"]) if found else ([], "")

    async def watch(self, path, version, *, fieldSelector):  # noqa: N803
        """Of one object by its name. It shows only the latest of changes that come together."""
        kind, namespace, _, _ = _parse(path)
        name, changed = fieldSelector.partition("=")[2], asyncio.Event()

        def on_event(_, body, gone):
            if body["metadata"]["name"] == name:
                changed.set()

        self._api.watchers.append(on_event)
        try:
            while True:
                body = self._api.get(kind, namespace, name)
                if body and body["metadata"]["resourceVersion"] != version:
                    version = body["metadata"]["resourceVersion"]
                    yield {"type": "MODIFIED", "object": body}
                    continue
                await changed.wait()
                changed.clear()
        finally:
            self._api.watchers.remove(on_event)

    async def create(self, path, body):
        self._check_term()
        kind, namespace, _, _ = _parse(path)
        body = merged(_as_json(body), {"metadata": {"namespace": namespace}})
        summary = body["reason"] if kind == EVENT else _summary(body)
        return await self._request("create", path, summary, lambda: self._api.create(kind, body))

    async def patch(self, path, patch, style="merge-patch"):
        self._check_term()
        kind, namespace, name, of_status = _parse(path)
        assert style == ("strategic-merge-patch" if kind == POD else "merge-patch")
        patch = _as_json(patch)
        self._simulation.oracle.judge_patch(kind, namespace, name, patch)

        def apply():
            return self._api.patch(kind, namespace, name, patch, of_status=of_status)

        return await self._request("patch", path, "" if kind == EVENT else _summary(patch), apply)

    async def _request(self, verb, path, summary, perform):
        """A reply is the stored body itself, since copying the records would cost the most."""
        simulation = self._simulation
        kind, namespace, name, of_status = _parse(path)
        resource = kind.rpartition("/")[2] + "/status" * of_status

        def serve():
            fault = self._strike(verb, resource)
            try:
                if fault == "error":
                    raise KubeError(500, "Kubernetes answered: told to fail")
                outcome = perform()
                result = "404" if outcome is None else "ok"
            except KubeError as error:
                outcome, result = error, str(error.status)
            if fault == "lose-reply":
                outcome, result = KubeError(0, "It did not answer in time."), f"{result}, lost"
            simulation.trace.count("Kubernetes calls", f"{verb} {resource}: {result}")
            what = f"{verb} {resource} {namespace}/{name or ''} {summary}"
            simulation.trace.say("kube", f"{what} -> {result}")
            return outcome

        return await simulation.exchange(serve, is_write=verb != "get")

    def _strike(self, verb, resource):
        for fault in self._simulation.kube_faults:
            if fault.times > 0 and verb in fault.verbs and fnmatchcase(resource, fault.resource):
                fault.times -= 1
                self._simulation.trace.count("Faults that struck", f"Kubernetes {fault.action}")
                self._simulation.oracle.note_kube_fault()
                return fault.action
        return None


def _parse(path):
    version, namespace, plural, name, status = _PATH.fullmatch(path).groups()
    return f"{version}/{plural}", namespace, name, bool(status)


def _as_json(body):
    return json.loads(json.dumps(body))


def _summary(patch):
    if "data" in patch:
        return " ".join(text or f"remove {name}" for name, text in patch["data"].items())
    if conditions := conditions_of(patch):
        return " ".join(f"{k}={c.get('status', '')}/{c['reason']}" for k, c in conditions.items())
    metadata = patch.get("metadata", {})
    return json.dumps(patch.get("status") or metadata.get("annotations") or metadata)
