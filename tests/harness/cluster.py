"""A sandbox with the chart installed."""

import subprocess
from pathlib import Path

from rollcall.model.bodies import CONFIG_MAP, CRD, NAMESPACE, NODE, conditions_of, is_true
from rollcall.sandbox.kubelet import ZONES
from rollcall.sandbox.sandbox import ROLLCALL
from tests.harness.api import Api
from tests.harness.emulator import Emulator
from tests.harness.operator import STATE_NAMESPACE
from tests.harness.waiting import eventually

ROOT = Path(__file__).parents[2]
CHART = str(ROOT / "charts/rollcall")


class Cluster:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.kubectl = sandbox.kubectl
        self.api = Api(sandbox.control_plane)
        self.emulator = Emulator(sandbox.emulator_url)
        self.uid = self.api.get(NAMESPACE.path(name="kube-system"))["metadata"]["uid"]
        self.minor = int(self.api.get("/version")["minor"])
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.api.create(
            NAMESPACE.path(), {"metadata": {"name": STATE_NAMESPACE, "labels": restricted}}
        )
        self.install()

    def install(self, *options):
        self.helm("upgrade", "--install", "rollcall", CHART, "--set=cloudMap.allow={*}", *options)
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")
        self.operator_token = self.token()
        self.operator_kubeconfig = self.kubeconfig("operator", {"token": self.operator_token})

    def add_crds(self, crds):
        for crd in crds:
            self.api.create(CRD.path(), crd)
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")

    def remove_crds(self, crds):
        self.kubectl("delete", "crd", *(crd["metadata"]["name"] for crd in crds))

    def rollcall(self, *arguments, stdin="", **environment):
        """Run a command as the administrator."""
        environment = self.sandbox.environment | environment
        done = subprocess.run(
            [*ROLLCALL, *arguments],
            input=stdin,
            env=environment,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert "Traceback" not in done.stderr
        return done

    def helm(self, *arguments):
        return self.sandbox.run(self.sandbox.programs["helm"], "-n", STATE_NAMESPACE, *arguments)

    def token(self, *options, account="rollcall", namespace=STATE_NAMESPACE):
        return self.kubectl("create", "token", account, "-n", namespace, *options).strip()

    def kubeconfig(self, name, user, server=None):
        path = self.sandbox.state / f"{name}.kubeconfig"
        path.write_text(self.sandbox.control_plane.kubeconfig_for(user, server))
        return path

    def record_maps(self, namespace=STATE_NAMESPACE):
        """The data of each ConfigMap that holds records, by its name."""
        found = {
            each["metadata"]["name"]: each for each in self.api.list(CONFIG_MAP.path(namespace))
        }
        return {n: m.get("data", {}) for n, m in found.items() if n.startswith("rollcall-records")}

    def record_texts(self, namespace=STATE_NAMESPACE):
        return [text for data in self.record_maps(namespace).values() for text in data.values()]

    def delete_records(self):
        for name in self.record_maps():
            self.api.delete(CONFIG_MAP.path(STATE_NAMESPACE, name))

    def restart_api_server(self):
        self.sandbox.processes.stop("kube-apiserver")
        self.sandbox.control_plane.start_api_server()

    def set_lost(self, lost, *nodes):
        """Silence the Nodes' kubelets, or wake them, and wait for the node controller's verdict."""
        note = {"metadata": {"annotations": {"sandbox.rollcall.dev/lost": str(lost)}}}
        for name in nodes or ZONES:
            self.api.patch(NODE.path(name=name), note)
        for name in nodes or ZONES:
            eventually(lambda name=name: self._is_usable(name) != lost, timeout=60)

    def _is_usable(self, name):
        node = self.api.get(NODE.path(name=name))
        return is_true(conditions_of(node)["Ready"]) and not node["spec"].get("taints")
