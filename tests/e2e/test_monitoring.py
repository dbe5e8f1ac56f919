"""The alerts and the dashboard, in real Prometheus."""

import json
import re
from pathlib import Path

import pytest
import requests
import yaml

from rollcall.model.bodies import SERVICE
from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.programs import install
from tests.harness.cluster import CHART, ROOT
from tests.harness.waiting import eventually

ALERTS = Path(CHART, "files/alerts.yaml")
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads(Path(CHART, "files/dashboard.json").read_text())["panels"]


@pytest.fixture
def prometheus(cluster, any_operator, tmp_path):
    operator = any_operator
    own, dead = (f"127.0.0.1:{port}" for port in free_ports(2))
    operator.ensure(f"--xds-listen={own}", f"--peer=west={dead}", "--peer-cidr=west=10.0.0.0/8")
    scrape = {"job_name": "rollcall", "static_configs": [{"targets": [operator.url[7:]]}]}
    timing = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    # The same rules with no waiting time, so that they can be seen to fire.
    at_once = [{**rule, "alert": f"{rule['alert']}AtOnce", "for": "0s"} for rule in RULES]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "now", "rules": at_once}]}))
    rule_files = [str(ALERTS), str(tmp_path / "rules")]
    config = {"global": timing, "rule_files": rule_files, "scrape_configs": [scrape]}
    (tmp_path / "config").write_text(json.dumps(config))
    listen, processes = f"127.0.0.1:{free_ports(1)[0]}", cluster.sandbox.processes
    options = [
        f"--config.file={tmp_path}/config",
        f"--storage.tsdb.path={tmp_path}",
        f"--web.listen-address={listen}",
    ]
    processes.start("prometheus", [install(["prometheus"], print) / "bin/prometheus", *options])
    processes.wait_for("Prometheus", lambda: answers(f"http://{listen}/-/ready"))

    def ask(path, **params):
        reply = requests.get(f"http://{listen}/api/v1/{path}", params=params, timeout=10)
        assert reply.ok, reply.text
        return reply.json()["data"]

    yield ask
    processes.stop("prometheus")


def make_a_typo(space, wait=lambda: None):
    space.service({"cloud-map": space.name, "protect": "true"}, "shop")
    space.wait_for("Synced", "shop", of=SERVICE, kind="RollcallReady")
    wait()
    space.patch(SERVICE, "shop", spec={"selector": {"app": "wbe"}})


def test_every_rule_and_panel_evaluates_on_metrics_that_exist(space, prometheus):
    space.fault("throttle", operation="RegisterInstance", times=1)
    space.pod("web-0")
    space.virtual_node()
    space.virtual_node("lost", cloud_map={"namespaceName": "missing"})
    make_a_typo(space)

    for panel in PANELS:
        query = panel["targets"][0]["expr"].replace("$__rate_interval", "1m")
        eventually(lambda query=query: prometheus("query", query=query)["result"])
    for name in {name for rule in RULES for name in re.findall(r"rollcall_\w+", rule["expr"])}:
        assert prometheus("query", query=name)["result"], name

    def rules():
        [shipped] = (each for each in prometheus("rules")["groups"] if each["name"] == "rollcall")
        return {rule["name"]: rule for rule in shipped["rules"]}

    eventually(lambda: [rule["health"] for rule in rules().values()], ["ok"] * len(RULES))
    eventually(lambda: rules()["RollcallSourcesNotReady"]["state"], "pending")
    eventually(lambda: rules()["RollcallNoLeader"]["state"], "inactive")


def test_a_typo_fires_the_alerts_for_its_source_alone_until_it_is_corrected(space, prometheus):
    def firing():
        alerts = (each for each in prometheus("alerts")["alerts"] if each["state"] == "firing")
        ours = (each for each in alerts if each["labels"].get("namespace") == space.name)
        return sorted(each["annotations"]["summary"] for each in ours)

    space.pod("web-0")
    space.backend("never-had-any", labels={"app": "none"})
    seen = f'rollcall_source_endpoints{{namespace="{space.name}"}} > 0'

    make_a_typo(space, lambda: eventually(lambda: prometheus("query", query=seen)["result"]))

    source = f"service/shop in {space.name}"
    empty = f"{source} had ready endpoints, and has none."
    eventually(firing, [f"Only protection keeps the instances of {source}.", empty])
    space.patch(SERVICE, "shop", spec={"selector": {"app": "web"}})
    eventually(firing, [])


def test_each_alert_has_its_paragraph():
    headings = re.findall(r"^### (\w+)", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert headings == [rule["alert"] for rule in RULES]
