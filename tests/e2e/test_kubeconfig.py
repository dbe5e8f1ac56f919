"""A list of kubeconfig files leads Rollcall where it leads the real kubectl."""

import json
import shutil
import subprocess

import pytest
import yaml

from rollcall.clients.kubeconfig import read_context
from rollcall.clients.login import Login
from rollcall.model.problems import RollcallError
from rollcall.sandbox.programs import find_programs
from tests.harness.certificates import Authority


def named(kind, name, **fields):
    return {f"{kind}s": [{"name": name, kind: fields}]}


def current(name):
    return {"current-context": name}


def context(name, **fields):
    return named("context", name, cluster=name, user=name, **fields)


def cluster_at(name, port):
    return named("cluster", name, server=f"https://127.0.0.1:{port}")


def whole(name, port, token, **fields):
    return context(name, **fields) | cluster_at(name, port) | named("user", name, token=token)


FILES = {
    "staging": current("staging") | whole("staging", 1, "s"),
    "prod": current("prod") | whole("prod", 2, "p", namespace="shop"),
    "other-staging": current("staging") | whole("staging", 3, "o", namespace="other"),
    "no-current": whole("staging", 4, "c"),
    "blank-current": current("") | whole("dev", 5, "d"),
    "only-current": current("prod"),
    "only-context": current("staging") | context("staging"),
    "only-cluster": cluster_at("staging", 6),
    "only-user": named("user", "staging", token="u"),
    "blank-user": named("user", "staging"),
    "null-user": {"users": [{"name": "staging", "user": None}]},
    "nulls": dict.fromkeys(["current-context", "contexts", "clusters", "users"]),
    "empty": "",
    "comment": "# Nothing here yet.\n",
    "braces": "{}",
    "broken": "users:\n- token: 'secret\n",
    "text": "not a kubeconfig",
    "twice": {"users": [{"name": "staging", "user": {}}] * 2},
    "malformed": {"clusters": {"name": "staging"}},
}
# The server's port, the namespace and the token.
STAGING, PROD = (1, "default", "s"), (2, "shop", "p")
MERGED = {
    "staging:prod": STAGING,
    "prod:staging": PROD,
    "staging:prod:staging": STAGING,
    "empty:prod:staging": PROD,
    "staging:empty": STAGING,
    "comment:braces:nulls:prod": PROD,
    "missing:prod:missing/too": PROD,
    ":staging::prod:": STAGING,
    "no-current:prod:staging": PROD,
    "blank-current:prod:blank-current": PROD,
    "only-current:staging:prod": PROD,
    "staging:other-staging": STAGING,
    "other-staging:staging": (3, "other", "o"),
    "no-current:staging": (4, "default", "c"),
    "only-user:staging": (1, "default", "u"),
    "only-cluster:staging": (6, "default", "s"),
    "only-user:only-cluster:only-context": (6, "default", "u"),
    "blank-user:staging": (1, "default", None),
    "null-user:staging": (1, "default", None),
}
UNUSABLE = {
    "missing:empty": "it is missing or empty",
    "no-current": "it sets no current-context",
    "only-current:staging": "it has no context named 'prod'",
    "only-context:only-user": "it has no server for the cluster 'staging'",
    "broken:prod": "broken is not valid YAML, at line 3. Point KUBECONFIG",
    "prod:text": "text is not a kubeconfig",
    "prod:twice": "twice defines the user 'staging' twice",
    "prod:malformed": "malformed has a malformed list of clusters",
    ".:prod": "Is a directory",
}


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))


@pytest.fixture
def view(tmp_path, monkeypatch):
    """Sets KUBECONFIG, and returns the port, namespace and token that kubectl would then use."""
    kubectl = find_programs(print)["kubectl"]
    for name, content in FILES.items():
        write(tmp_path / name, content)
    monkeypatch.chdir(tmp_path)

    def view(paths, *options):
        monkeypatch.setenv("KUBECONFIG", paths)
        command = [kubectl, "config", "view", "--minify", "--raw", "-ojson", *options]
        done = subprocess.run(command, capture_output=True, timeout=30)
        if done.returncode:
            return None
        found = json.loads(done.stdout)
        return (
            port_of(found["clusters"][0]["cluster"]["server"]),
            found["contexts"][0]["context"].get("namespace", "default"),
            found["users"][0]["user"].get("token"),
        )

    return view


def port_of(server):
    return int(server.rpartition(":")[2])


@pytest.mark.parametrize(("paths", "expected"), MERGED.items(), ids=MERGED)
async def test_files_are_merged_as_kubectl_merges_them(view, paths, expected):
    assert view(paths) == expected

    login = await Login.load()

    token = read_context(paths).user.get("token")
    assert (port_of(login.server), login.namespace, token) == expected


async def test_a_context_that_is_asked_for_outranks_the_current_one(view):
    assert view("empty:staging:prod", "--context=prod") == PROD
    assert port_of((await Login.load(context="prod")).server) == PROD[0]


@pytest.mark.parametrize(("paths", "cause"), UNUSABLE.items(), ids=UNUSABLE)
async def test_what_kubectl_cannot_use_is_refused_with_the_cause(view, paths, cause):
    assert view(paths) is None
    with pytest.raises(RollcallError, match=cause):
        await Login.load()


@pytest.mark.parametrize("credential", ["files", "plugin"])
def test_a_relative_path_starts_at_the_file_that_has_it(cluster, tmp_path, credential):
    plane = cluster.sandbox.control_plane
    clusters, users = tmp_path / "clusters/config", tmp_path / "users/config"
    trust = {"certificate-authority": "ca.crt"}
    write(clusters, named("cluster", "here", server=plane.server, **trust))
    shutil.copy(plane.certificate, clusters.with_name("ca.crt"))
    version = "client.authentication.k8s.io/v1beta1"
    reply = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": plane.token}}
    write(users.with_name("token"), plane.token)
    write(users.with_name("plugin"), f"#!/bin/sh\necho '{json.dumps(reply)}'\n")
    users.with_name("plugin").chmod(0o755)
    Authority(users.parent, "clients").issue("me")
    files = {"tokenFile": "token", "client-certificate": "me.crt", "client-key": "../users/me.key"}
    plugin = {"exec": {"apiVersion": version, "command": "./plugin"}}
    write(users, named("user", "here", **(files if credential == "files" else plugin)))
    write(tmp_path / "context", current("here") | context("here", namespace="kube-public"))
    write(tmp_path / "prod", FILES["prod"])
    paths = ":".join(map(str, [tmp_path / "context", clusters, users, tmp_path / "prod"]))

    kubectl = cluster.sandbox.programs["kubectl"]
    environment = cluster.sandbox.environment | {"KUBECONFIG": paths}
    subprocess.run([kubectl, "get", "pods"], env=environment, check=True, timeout=30)
    done = cluster.rollcall("release-gates", KUBECONFIG=paths)

    assert done.stdout == "Released 0 pods in kube-public.\n", done.stderr
