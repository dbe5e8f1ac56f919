"""A tour of Rollcall in a sandbox. Each step is checked against what the cluster says."""

import contextlib
import json
import shlex

import dns.message
import dns.query
from rich.console import Console

from rollcall.model.bodies import TRIGGER_TIME, Body, conditions_of, is_true
from rollcall.model.problems import RollcallError
from rollcall.runtime.shipped import shipped
from rollcall.sandbox.discovery import Discovery, describe_instances
from rollcall.sandbox.sandbox import CLOUD_MAP_NAMESPACE, ROLLCALL, Sandbox

_READY_REASON = '{.status.conditions[?(@.type=="Ready")].reason}'


class Demo:
    def __init__(self, sandbox: Sandbox, console: Console) -> None:
        self._sandbox = sandbox
        self._console = console
        self._discovery = Discovery(sandbox.emulator_url)

    def run(self) -> None:
        self._step("A Deployment's pods appear in Cloud Map when a VirtualNode selects them")
        self._apply("web.yaml")
        self._kubectl("rollout status deployment/web", quiet=True)
        self._kubectl("wait --for=condition=Ready rvn/web")
        self._show_cloud_map("web", pods=2)

        self._step("Cloud Map and DNS follow a scale-up")
        self._kubectl("scale deployment/web --replicas=4")
        pods = self._show_cloud_map("web", pods=4)
        self._show_dns("web.default.vn.cluster.local")

        self._step("A pod that fails its readiness probe is withdrawn")
        self._kubectl(f"annotate pod {pods[0]} sandbox.rollcall.dev/unready=true")
        self._show_cloud_map("web", pods=3)
        self._show_dns("web.default.vn.cluster.local")

        self._step("A rolling restart replaces every instance")
        self._kubectl("rollout restart deployment/web")
        self._kubectl("rollout status deployment/web", quiet=True)
        self._show_cloud_map("web", pods=4, without=pods)
        self._kubectl("wait --for=condition=Ready rvn/web")
        self._kubectl("get rvn")

        self._step("One annotation does the same for a Service")
        self._apply("service.yaml")
        self._kubectl("wait --for=condition=CloudMapSynced service/storefront")
        self._show_cloud_map("storefront", pods=4)
        self._show_trigger_time("service/storefront")

        self._step("Each Node's table says whose pod an IP is")
        self._show_whois(*min(self._ready_pods().items()))

        self._step("A protected service survives a typo in its selector")
        self._kubectl("annotate rvn web rollcall.dev/protect=true")
        self._select("wbe")
        self._kubectl(f"wait --for=jsonpath='{_READY_REASON}'=Protected rvn/web")
        self._kubectl("get rvn")
        self._show_cloud_map("web", pods=4)
        self._rollcall("explain virtualnode/web")
        self._select("web")
        self._kubectl("wait --for=condition=Ready rvn/web")

        self._step("Without protection, deleting the VirtualNode takes its instances with it")
        self._kubectl("annotate --overwrite rvn web rollcall.dev/protect=false")
        self._kubectl("delete rvn web")
        self._show_cloud_map("web", pods=0)

    def _step(self, title: str) -> None:
        self._console.print(f"\n{title}", style="bold")

    def _apply(self, name: str) -> None:
        self._kubectl(f"apply -f examples/{name}", stdin=(shipped("examples") / name).read_text())

    def _select(self, app: str) -> None:
        patch = json.dumps({"spec": {"podSelector": {"matchLabels": {"app": app}}}})
        self._kubectl(f"patch rvn web --type=merge -p '{patch}'")

    def _rollcall(self, command: str) -> None:
        self._console.print(f"$ rollcall {command}", style="cyan")
        self._console.print(self._sandbox.run(*ROLLCALL, *command.split()).rstrip())

    def _kubectl(self, command: str, *, stdin: str = "", quiet: bool = False) -> None:
        self._console.print(f"$ kubectl {command}", style="cyan")
        arguments = ["apply", "-f", "-"] if stdin else shlex.split(command)
        timeout = (
            ["--timeout=60s"] if arguments[0] in ("wait", "delete") or "status" in arguments else []
        )
        output = self._sandbox.kubectl(*arguments, *timeout, stdin=stdin)
        if not quiet:
            self._console.print(output.rstrip())

    def _show_cloud_map(
        self, service: str, pods: int, without: list[str] | None = None
    ) -> list[str]:
        """Wait until Cloud Map has exactly the ready pods, and return their names."""

        def agrees() -> bool:
            ready = self._ready_pods() if pods else {}
            found = self._discovery.instances(CLOUD_MAP_NAMESPACE, service)
            registered = {i: attributes["k8s.io/pod"] for i, attributes in found.items()}
            fresh = set(ready.values()).isdisjoint(without or ())
            return len(ready) == pods and registered == ready and fresh

        self._sandbox.processes.wait_for(f"{pods} instances in Cloud Map", agrees, timeout=30)
        found = self._discovery.instances(CLOUD_MAP_NAMESPACE, service)
        self._console.print(f"DiscoverInstances {CLOUD_MAP_NAMESPACE}/{service}", style="green")
        self._console.print(describe_instances(found))
        return sorted(attributes["k8s.io/pod"] for attributes in found.values())

    def _show_dns(self, name: str) -> None:
        def addresses() -> list[str]:
            query = dns.message.make_query(name, "A")
            reply = dns.query.udp(query, "127.0.0.1", port=self._sandbox.dns_port, timeout=5)
            return sorted(str(record) for records in reply.answer for record in records)

        self._sandbox.processes.wait_for(
            name, lambda: addresses() == sorted(self._ready_pods()), timeout=30
        )
        self._console.print(f"DNS A {name}", style="green")
        self._console.print("  " + "  ".join(addresses()))

    def _show_trigger_time(self, source: str) -> None:
        def metadata() -> Body:
            found: Body = json.loads(self._sandbox.kubectl("get", source, "-o", "json"))["metadata"]
            return found

        # A new source's first change is its own creation.
        self._sandbox.processes.wait_for(
            "a trigger time",
            lambda: metadata()["annotations"].get(TRIGGER_TIME) == metadata()["creationTimestamp"],
            timeout=30,
        )
        self._console.print(f"{TRIGGER_TIME} on {source}", style="green")
        self._console.print(f"  {metadata()['annotations'][TRIGGER_TIME]}")

    def _show_whois(self, ip: str, pod: str) -> None:
        def answer() -> str | None:
            with contextlib.suppress(RollcallError):  # not published yet
                text = self._sandbox.run(*ROLLCALL, "whois", ip)
                return text if {pod, "storefront"} <= set(text.split()) else None
            return None

        self._console.print(f"$ rollcall whois {ip}", style="cyan")
        self._console.print(self._sandbox.processes.wait_for("whois", answer, timeout=30).rstrip())

    def _ready_pods(self) -> dict[str, str]:
        pods = json.loads(self._sandbox.kubectl("get", "pods", "-l", "app=web", "-o", "json"))
        return {
            pod["status"]["podIP"]: pod["metadata"]["name"]
            for pod in pods["items"]
            if is_true(conditions_of(pod).get("Ready"))
            and "deletionTimestamp" not in pod["metadata"]
        }
