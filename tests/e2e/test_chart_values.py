"""Helm accepts the values that the operator can run with, and refuses the others clearly.

These need real Helm, and no cluster.
"""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from rollcall.runtime.settings import FLAGS
from rollcall.sandbox.programs import find_programs
from tests.harness.cluster import CHART, ROOT

FORMATS = json.loads(Path(CHART, "files/flag-formats.json").read_text())
SAMPLES = [
    *("shop", "Shop", "a_b.c", "-a", "a" * 63, "a" * 64, "a" * 100, "a" * 101, "*", " * "),
    *("arn:aws:eks:us-east-1:123456789012:cluster/prod", "shop.internal.", "a..b"),
    *("a." * 44 + "bc", "a." * 44 + "bc.", "a." * 45 + "b"),
    *("warn", "warning", "INFO", " json", "text", "none", "Custom", "debug", "error"),
    *("0", "1", "-1", "0.55", "1.01", ".5", "5e-1", "nan", "inf", "2147483647", "2147483648"),
    *("0s", "999ms", "1000ms", "500ms500ms", "2.9s", "3s", "0.05m", "1h30m", "1m30", "1d"),
    *("5353", ":5353", ":0", ":65535", ":65536", "0.0.0.0:80", "[::]:80", "10.0.0.1:80"),
    *("127.0.0.1:80", "127.1.2.3:80", "localhost:80", "[::1]:80"),
    *("west=xds.west:15010", "west=[fd00::1]:1", "west=:1", "west=b:65536", "a/b=c:1"),
    *("10.8.0.0/14", "10.9.0.0/14", "10.0.0.1", "0.0.0.0/0", "10.0.0.0/33", "10.0.0.256/32"),
    *("fd00::/8", "fd00::/7", "::/0", "::1/128", "fd00:0:0:10::/60", "1:2:3:4:5:6:7:80/121"),
    *("west=10.8.0.0/14", "west=10.8.0.1/14", "west=fd00:1::/32", "west=fd00::1:0/111"),
    *("shop=shop.internal", "shop=shop.internal/*", "=a/b", "a= /b", "a=arn:aws:b/c/d"),
    *("*=a/{namespace}-[0-9]", "*=[a]/{namespace}", "*=a/[{namespace}]"),
    *("DiscoverInstances=5", "DiscoverInstances=5:10", "GetService=0.5:1", "GetService=0:1"),
    *("GetService=1:0", "GetService=1e6:1", "GetService=1e7:1", "Register=1:1"),
]
RARE_CIDRS = ["10.0.0.0/255.0.0.0", "::ffff:10.0.0.0/104", "fe80::%eth0/64"]


@pytest.fixture(scope="module")
def helm():
    program = find_programs(print)["helm"]

    def template(*options, chart=CHART, values=None):
        command = [program, "template", "rollcall", chart, "--set=cloudMap.allow={*}", "-f", "-"]
        return subprocess.run(
            [*command, *options], input=json.dumps(values or {}), capture_output=True, text=True
        )

    return template


def runs_with(option, text):
    """Whether the operator takes this value, and a pod could then use it."""
    try:
        parsed = FLAGS[option.replace("-", "_")].parse(text)
    except ValueError:
        return False
    if not option.endswith("-listen"):
        return True
    is_container_port = parsed.port > 0 and text.endswith(f":{parsed.port}")
    return is_container_port and not (option == "admin-listen" and parsed.is_loopback)


def mistyped(text, chance):
    at = chance.randrange(len(text))
    return text[:at] + chance.choice(["", *"019afm.:/=- "]) + text[at + chance.randrange(2) :]


def test_the_chart_and_the_operators_parsers_agree_on_every_flag(helm, tmp_path):
    assert FORMATS.keys() == {n.replace("_", "-") for n, f in FLAGS.items() if f.parse is not str}
    chance, given = random.Random(1), {}
    for option in FORMATS:
        valid = [text for text in SAMPLES if runs_with(option, text)]
        typos = (mistyped(chance.choice(valid), chance) for _ in range(150))
        given[option] = sorted({*SAMPLES, *RARE_CIDRS, *typos} - {""})
    # One rendering judges them all, through a template that prints the chart's own findings.
    chart = shutil.copytree(CHART, tmp_path / "chart")
    (chart / "templates/findings.yaml").write_text(
        '{{ $formats := .Files.Get "files/flag-formats.json" | fromJson }}'
        'findings: {{ include "rollcall.malformed" (list $formats .Values.global) | toJson }}'
    )

    done = helm("-s", "templates/findings.yaml", chart=chart, values={"global": given})

    assert done.returncode == 0, done.stderr
    findings = json.loads(done.stdout.partition("findings: ")[2]).splitlines()[1:]
    assert {line.partition(": expected ")[0] for line in findings} == {
        f'{FORMATS[option]["value"]} has "{text}"'
        for option, texts in given.items()
        for text in texts
        if not runs_with(option, text)
    }


def test_each_value_is_checked_as_its_own_flag_and_all_mistakes_are_told_at_once(helm):
    defaults, values = yaml.safe_load(Path(CHART, "values.yaml").read_text()), {}
    for each in FORMATS.values():
        *group, key = each["value"].split(".")
        default = (defaults[group[0]] if group else defaults)[key]
        parent = values.setdefault(group[0], {}) if group else values
        parent[key] = {list: ["?"], int: -1}.get(type(default), "?")

    done = helm("--set=xds.tlsSecret=a,xdsExtra.tlsSecret=a,cloudMap.allow={?}", values=values)

    named = [line.split()[0] for line in done.stderr.splitlines() if ": expected " in line]
    assert sorted(named) == sorted(each["value"] for each in FORMATS.values())


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("logLevel=warn", 'logLevel has "warn": expected debug, info, warning or error.'),
        ("dns.listen=5353", 'dns.listen has "5353": expected HOST:PORT'),
        ("xds.listen=15010,xds.tlsSecret=a", 'xds.listen has "15010": expected HOST:PORT'),
        ("peers.addresses={1},networkPolicy.enabled=true", 'peers.addresses has "1"'),
        ("adminListen=127.0.0.1:8080", "probes can reach"),
        ("adminListen=", "adminListen is required"),
        ("dns.listen=0.0.0.0:8080", "adminListen and dns.listen need different ports"),
        ("peers.addresses={a=b:1},xds.tlsSecret=a", "peers.cidrs must say"),
        ("peers.addresses={a=b:1},peers.cidrs={a=::/0}", "the peer a needs mutual TLS"),
        ("peers.addresses={a=b:1},clusterName=A", "two clusters are named a"),
        ("multicluster.enabled=true,clusterName=East", "the cluster name East may have only"),
        ("xds.listen=:1,xds.tlsSecret=a,xds.tlsKey=", "needs both xds.tlsCert and xds.tlsKey"),
        ("podAnnotations.prometheus.io/port=1", "annotation prometheus must be text"),
    ],
)
def test_a_refusal_names_the_value_and_what_was_expected(helm, values, complaint):
    done = helm(f"--set={values}")
    assert (done.returncode, complaint in done.stderr) == (1, True), done.stderr


def test_what_the_values_lack_may_come_from_extra_arguments(helm):
    done = helm("--set=peers.addresses={a=b:1},xds.tlsSecret=a,extraArgs={--peer-cidr=a=::/0}")
    assert done.returncode == 0, done.stderr


def test_numbers_and_booleans_become_text_where_kubernetes_needs_that(helm):
    odd = {"account": 123456789012, "on": True, "off": False, "zero": 0, "version": 1.5}
    text = {"account": "123456789012", "on": "true", "off": "false", "zero": "0", "version": "1.5"}
    labelled = {"enabled": True, "labels": odd}
    values = {
        **dict.fromkeys(["podLabels", "podAnnotations", "nodeSelector"], odd),
        **dict.fromkeys(["serviceMonitor", "prometheusRule", "grafanaDashboard"], labelled),
        "commonLabels": {"team": 7},
        "serviceAccount": {"annotations": odd},
        "xds": {"listen": ":15010", "tlsSecret": "xds", "serviceAnnotations": odd},
        "clusterName": 123456789012,
        "image": {"tag": 20240101},
        "logLevel": None,
        "extraArgs": ["--dns-ttl", 0],
        "extraEnv": [{"name": "A", "value": 0}],
    }

    objects = list(yaml.safe_load_all(helm(values=values).stdout))

    [pod] = (each["spec"]["template"] for each in objects if each["kind"] == "Deployment")
    [container] = pod["spec"]["containers"]
    maps = [
        each["metadata"].get(field) or {}
        for each in (*objects, pod)
        for field in ("labels", "annotations")
    ]
    assert {type(value) for each in maps for value in each.values()} == {str}
    assert sum(text.items() <= each.items() for each in maps) == 7
    assert (pod["spec"]["nodeSelector"], container["image"]) == (text, "rollcall:20240101")
    assert "--cluster-name=123456789012" in container["args"]
    assert not any(each.startswith("--log-level") for each in container["args"])
    assert (container["args"][-1], container["env"]) == ("0", [{"name": "A", "value": "0"}])


def test_it_renders_with_only_the_values_that_the_last_release_had(helm, tmp_path):
    """`helm upgrade --reuse-values` leaves out the defaults of every value that is new."""
    released = json.loads((ROOT / "tests/release/names.json").read_text())["offered"]
    known = {each.partition(":")[0] for each in released["chart values"]}

    def pruned(values, path):
        if not (isinstance(values, dict) and any(each.startswith(f"{path}.") for each in known)):
            return values
        return {k: pruned(v, f"{path}.{k}") for k, v in values.items() if f"{path}.{k}" in known}

    chart = shutil.copytree(CHART, tmp_path / "chart")
    old = pruned(yaml.safe_load((chart / "values.yaml").read_text()), "")
    (chart / "values.yaml").write_text(json.dumps(old))

    assert "protectByDefault" not in old
    rendered = helm(chart=chart)
    assert (rendered.stdout, rendered.stderr) == (helm().stdout, "")


def test_the_extra_xds_listener_has_its_own_secret_service_and_policy(helm):
    istiod = [{"namespaceSelector": {"matchLabels": {"name": "istio-system"}}}]
    values = {
        "xds": {"listen": ":15010", "tlsSecret": "main", "serviceType": "LoadBalancer"},
        "xdsExtra": {"listen": ":15011", "tlsSecret": "extra"},
        "networkPolicy": {"enabled": True, "xdsExtraFrom": istiod},
    }

    objects = yaml.safe_load_all(helm(values=values).stdout)

    specs = {(each["kind"], each["metadata"]["name"]): each.get("spec") for each in objects if each}
    pod = specs["Deployment", "rollcall"]["template"]
    [container] = pod["spec"]["containers"]
    folders = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    secrets = {
        each["secret"]["secretName"]: folders[each["name"]] for each in pod["spec"]["volumes"]
    }
    assert [each for each in container["args"] if each.startswith("--xds-extra")] == [
        "--xds-extra-listen=:15011",
        f"--xds-extra-tls-cert={secrets['extra']}/tls.crt",
        f"--xds-extra-tls-key={secrets['extra']}/tls.key",
    ]
    assert f"--xds-tls-ca={secrets['main']}/ca.crt" in container["args"]
    extra, port = specs["Service", "rollcall-xds-extra"], {"name": "xds-extra", "port": 15011}
    assert (extra["type"], extra["ports"]) == ("ClusterIP", [port | {"targetPort": "xds-extra"}])
    assert {"name": "xds-extra", "containerPort": 15011} in container["ports"]
    admitted = {"ports": [{"port": "xds-extra"}], "from": istiod}
    assert admitted in specs["NetworkPolicy", "rollcall"]["ingress"]
    assert pod["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("routes.enabled=true", "routes.enabled needs xds.listen"),
        ("xdsExtra.listen=:1,xdsExtra.tlsSecret=a", "xdsExtra.listen needs xds.listen"),
        ("xds.listen=:1,xds.tlsSecret=a,xdsExtra.listen=:2", "needs xdsExtra.tlsSecret"),
        (
            "xds.listen=:1,xds.tlsSecret=a,xdsExtra.listen=:1,xdsExtra.tlsSecret=a",
            "different ports",
        ),
    ],
)
def test_what_adds_to_xds_needs_it(helm, values, complaint):
    assert complaint in helm(f"--set={values}").stderr
