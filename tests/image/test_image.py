"""The built image, run as the chart would run it. `make image-test` builds it first.

bubblewrap stands in for the container runtime, so the test is the same whichever engine built it.
"""

import json
import os
import signal
import stat
import subprocess
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest
import requests
import yaml
from yarl import URL

from rollcall.model.bodies import LEASE
from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.programs import install
from rollcall.sandbox.sandbox import running_sandbox
from tests.harness.certificates import Authority
from tests.harness.cluster import ROOT, Cluster
from tests.harness.dns import ask, gist
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.space import Space
from tests.harness.traffic import HTTP, Backend, Envoy
from tests.harness.waiting import eventually

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Image(NamedTuple):
    root: Path
    config: dict


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    with tarfile.open(ROOT / "dist/image.tar") as archive:
        [manifest] = json.load(archive.extractfile("manifest.json"))
        config = json.load(archive.extractfile(manifest["Config"]))["config"]
        for name in manifest["Layers"]:
            with tarfile.open(fileobj=archive.extractfile(name)) as layer:
                for member in (each for each in layer if not each.isdev()):
                    # The filter would follow an earlier layer's link, which may be absolute.
                    if (old := root / member.name).is_symlink():
                        old.unlink()
                    layer.extract(member, root, filter="tar")
    return Image(root, config)


def contained(image, arguments, *, mounts=None, **environment):
    """Return a command that runs the image as PID 1, with nothing to write to and no HOME."""
    user, group = image.config["User"].split(":")
    command = [install(["bubblewrap"], print) / "bin/bwrap", "--die-with-parent", "--clearenv"]
    command += ["--unshare-user", "--uid", user, "--gid", group, "--unshare-pid", "--as-pid-1"]
    command += ["--ro-bind", image.root, "/", "--proc", "/proc", "--dev", "/dev"]
    for inside, outside in (mounts or {}).items():
        inside = inside.replace("/var/run/", "/run/")  # which is a link
        (image.root / inside[1:]).mkdir(parents=True, exist_ok=True)
        command += ["--ro-bind", outside, inside]
    for name, value in (dict(e.split("=", 1) for e in image.config["Env"]) | environment).items():
        command += ["--setenv", name, value]
    return [*command, "--chdir", "/", *image.config["Entrypoint"], *arguments]


def test_it_is_small_has_no_installer_and_any_user_can_read_it(image):
    files = [each for each in (image.root / "opt/rollcall").rglob("*") if not each.is_symlink()]
    megabytes = sum(each.stat().st_blocks for each in files) * 512 / 1e6
    print(f"The environment takes {megabytes:.0f} MB.")
    assert megabytes <= 152
    assert not [each for each in files if each.name in ("pip", "setuptools")]
    assert not [each for each in files if not each.stat().st_mode & stat.S_IROTH]
    assert (image.config["User"], image.config["Cmd"]) == ("65532:65532", ["run"])


@pytest.mark.parametrize("command", ["run", "status", "doctor", "diff", "cleanup", "migrate"])
def test_with_no_cluster_a_command_says_so(image, command):
    dummy = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    in_image = contained(image, [command], AWS_REGION="us-east-1", **dummy)
    said = subprocess.run(in_image, capture_output=True, text=True, timeout=60).stderr
    assert "Cannot use the kubeconfig" in said
    assert "Traceback" not in said


def test_it_can_still_ask_for_each_kind_of_aws_credentials(image):
    script = (
        "import botocore.session as s\n"
        "for each in 'sts', 'sso', 'sso-oidc', 'signin': s.get_session().get_service_model(each)"
    )
    python = image._replace(config=image.config | {"Entrypoint": ["python", "-c"]})
    assert subprocess.run(contained(python, [script]), timeout=60).returncode == 0


@pytest.fixture
def sandbox(tmp_path):
    with running_sandbox(tmp_path, print) as sandbox:
        yield sandbox


def test_it_does_its_main_job_as_the_chart_s_pod_and_stops_when_asked(
    image, sandbox, tmp_path, own
):
    admin, dns, xds = free_ports(3)
    cluster, plane = Cluster(sandbox), sandbox.control_plane
    listeners = {"dns.listen": dns, "xds.listen": xds}
    values = (f"--set={name}=127.0.0.1:{port}" for name, port in listeners.items())
    cluster.install("--set=xds.tlsSecret=xds,clusterName=prod", *values)
    deployment = cluster.kubectl("-n", STATE_NAMESPACE, "get", "deploy/rollcall", "-oyaml")
    pod = yaml.safe_load(deployment)["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert pod["securityContext"]["runAsUser"] == 65532

    tls = Authority(tmp_path).issue("prod", "prod")
    [tls_mount] = container["volumeMounts"]
    files = {
        ACCOUNT: {
            "token": cluster.operator_token,
            "namespace": STATE_NAMESPACE,
            "ca.crt": plane.certificate.read_text(),
        },
        tls_mount["mountPath"]: tls.as_secret(),
    }
    mounts = {inside: tmp_path / Path(inside).name for inside in files}
    for inside, folder in mounts.items():
        folder.mkdir()
        for name, text in files[inside].items():
            (folder / name).write_text(text)
    command = contained(
        image,
        [*container["args"], f"--admin-listen=127.0.0.1:{admin}"],  # and not on every address
        mounts=mounts,
        KUBERNETES_SERVICE_HOST="127.0.0.1",
        KUBERNETES_SERVICE_PORT=str(URL(plane.server).port),
        **{name: value for name, value in sandbox.exports.items() if name.startswith("AWS_")},
    )
    outer = sandbox.processes.start("image", command)
    sandbox.processes.wait_for("the image", lambda: answers(f"http://127.0.0.1:{admin}/readyz"))

    space = Space(cluster)
    space.virtual_node(port=HTTP)
    own(Backend("web-0", ip := space.pod("web-0", sandbox={"ips": "loopback"})))
    assert space.wait_for_instances(ip)[ip]["rollcall.dev/owner"].startswith("prod/")
    name = f"web.{space.name}.vn.cluster.local"
    eventually(lambda: gist(ask(dns, name))[1], [ip])
    envoy = own(Envoy(cluster, "envoy", f"--server=127.0.0.1:{xds}", *tls.flags("--")))
    eventually(lambda: envoy.call(f"{name}:{HTTP}"), "web-0")
    assert "rollcall_leader 1" in requests.get(f"http://127.0.0.1:{admin}/metrics").text
    space.kill("web-0")
    space.wait_for_instances()

    pid = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
    assert f"NSpid:\t{pid}\t1\n" in Path(f"/proc/{pid}/status").read_text()
    os.kill(pid, signal.SIGTERM)
    # A PID 1 that ignored it would be killed at the end of the pod's grace period.
    assert outer.wait(pod["terminationGracePeriodSeconds"] / 3) == 0
    assert not cluster.api.get(LEASE.path(STATE_NAMESPACE, "rollcall"))["spec"].get(
        "holderIdentity"
    )
    assert "Traceback" not in sandbox.processes.log("image").read_text()
