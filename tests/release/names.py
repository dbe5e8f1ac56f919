"""The public names that the code under test offers, as lines of text in sections.

Each line states one fact, such as a flag or a field with its type. A later version may add lines,
and may lose none.
"""

import ast
import dataclasses
import enum
import inspect
import json
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests
import typer.main
import yaml
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryResponse
from google.protobuf.json_format import MessageToDict
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from rollcall import cli, identity
from rollcall.wire import peering_pb2
from tests.harness import xds
from tests.harness.cluster import ROOT
from tests.harness.dns import ask, gist
from tests.release.running import NAMESPACE, SOURCES, message_of, objects

PINNED = Path(__file__).with_name("names.json")
# The metric labels and JSON keys whose values are names too.
NAMING_LABELS = {"queue", "kind", "output", "state", "variant", "type"}
NAMING_KEYS = {"check", "kind", "output"}
# The fields of a peer's message that differ from one run or one cluster to the next.
PASSING_FIELDS = {"cluster_uid", "session", "sequence", "since", "uid"}
JSON_COMMANDS = [
    f"status -n {NAMESPACE} -o json",
    f"explain web-0 -n {NAMESPACE} -o json",
    f"diff -n {NAMESPACE} -o json",
    f"doctor -n {NAMESPACE} -o json",
    "whois 198.19.1.1 -o json",
    "xds clients test -o json",
    "xds bootstrap envoy",
    "xds bootstrap grpc",
]
DNS_QUESTIONS = [
    (f"web.{NAMESPACE}.vn.cluster.local", "A"),
    (f"web.{NAMESPACE}.vn.cluster.local", "AAAA"),
    (f"_http._tcp.web.{NAMESPACE}.vn.cluster.local", "SRV"),
    (f"api.{NAMESPACE}.svc.cluster.local", "A"),
    (f"west.{NAMESPACE}.svc.clusterset.local", "A"),
    ("www.shop.internal", "A"),
    ("api.shop.internal", "A"),
]


def missing(part, found):
    """The lines of the release's `part`, "offered" or "served", that `found` lacks."""
    pinned = json.loads(PINNED.read_text())[part]
    return [
        f"{section}: {line}"
        for section, lines in pinned.items()
        for line in lines
        if line not in found[section]
    ]


def offered():
    """What can be read without a cluster."""
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    commands = dict(_commands(typer.main.get_command(cli.app), "rollcall"))
    parameters = [(name, each) for name, command in commands.items() for each in command.params]
    chart = ROOT / "charts/rollcall"
    crds = yaml.safe_load_all(CliRunner().invoke(cli.app, ["crds"]).stdout)
    return {
        "commands": {*scripts, *commands},
        "flags": {f"{name} {flag}" for name, each in parameters for flag in _spellings(each)},
        "environment variables": {
            f"{each.envvar} for {each.opts[0]}" for _, each in parameters if each.envvar
        },
        "chart values": set(_fields(json.loads((chart / "values.schema.json").read_text()), "")),
        "custom resources": {line for crd in filter(None, crds) for line in _crd(crd["spec"])},
        "metrics": set(_documented_metrics()),
        "rollcall.identity": {line for name in identity.__all__ for line in _class(name)},
        "peering protocol": set(_messages(peering_pb2.DESCRIPTOR.message_types_by_name.values())),
        "conditions, reasons and marks": _string_literals(),
    }


def served(running):
    """What an operator that is running on the stored state shows."""
    client = xds.Client(xds.channel(running.xds_port))
    try:
        clusters = client.ask(xds.request(xds.CDS)).resources
        with ThreadPoolExecutor(2) as pool:
            outputs = list(pool.map(running.json_of, JSON_COMMANDS))
    finally:
        client.close()
    routes = "/healthz", "/readyz", "/metrics", "/peers", "/xds/clients"
    replies = {route: requests.get(running.operator.url + route, timeout=10) for route in routes}
    return {
        "routes": {route for route, reply in replies.items() if reply.ok},
        "metrics": set(_scraped_metrics(replies["/metrics"].text)),
        "JSON outputs": {
            f"rollcall {command}: {line}"
            for command, output in zip(JSON_COMMANDS, outputs, strict=True)
            for line in _json_shape(output)
        },
        "conditions": set(conditions(running.cluster)),
        "DNS": {
            f"{name} {kind} {answer}"
            for name, kind in DNS_QUESTIONS
            for answer in gist(ask(running.dns_port, name, kind))[1]
        },
        "xDS clusters": {xds.unpacked(each).name for each in clusters},
        "message to a peer": set(_peer_message(message_of(running.xds_port))),
    }


def conditions(cluster):
    for kind in SOURCES:
        for body in objects(cluster, kind):
            for each in body.get("status", {}).get("conditions", ()):
                name = f"{kind}/{body['metadata']['name']}"
                yield f"{name} {each['type']}={each['status']} {each['reason']}"


def _commands(command, name):
    yield name, command
    for word, each in getattr(command, "commands", {}).items():
        yield from _commands(each, f"{name} {word}")


def _spellings(parameter):
    name = parameter.opts[0]
    if parameter.param_type_name == "argument":
        name = "ARGUMENT"  # what the code calls it is no part of the command line
        yield name
    else:
        yield from [*parameter.opts, *parameter.secondary_opts]
    if parameter.multiple:
        yield f"{name} is repeatable"


def _fields(schema, path):
    """Walk a JSON schema. That a field is optional is a fact too, since users rely on it."""
    kinds = schema.get("type", ["integer", "string"])
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        yield f"{path or '.'}: {kind}"
    yield from (f"{path} may be {value}" for value in schema.get("enum", ()))
    if "default" in schema:
        yield f"{path} defaults to {json.dumps(schema['default'])}"
    for name, field in schema.get("properties", {}).items():
        yield from _fields(field, f"{path}.{name}")
        if name not in schema.get("required", ()):
            yield f"{path}.{name} is optional"
    for key, suffix in {"items": "[]", "additionalProperties": ".*"}.items():
        if isinstance(schema.get(key), dict):
            yield from _fields(schema[key], path + suffix)


def _crd(spec):
    names = spec["names"]
    aliases = [names["plural"], names["singular"], *names.get("shortNames", ())]
    for version in spec["versions"]:
        facts = [
            f"is {spec['scope']}",
            *(f"is called {each}" for each in aliases),
            *(f"is in the category {each}" for each in names.get("categories", ())),
            *(f"has the subresource {each}" for each in version["subresources"]),
            *(f"has the column {each['name']}" for each in version["additionalPrinterColumns"]),
            *_fields(version["schema"]["openAPIV3Schema"], ""),
        ]
        if version["served"]:
            yield from (f"{spec['group']}/{version['name']} {names['kind']} {f}" for f in facts)


def _documented_metrics():
    """From the generated reference, since a scrape has no labels for a metric with no samples."""
    page = (ROOT / "docs/reference/metrics.md").read_text()
    for name, kind, labels in re.findall(r"^\| `(\w+)` \| (\w+) \| ([^|]*)\|", page, re.MULTILINE):
        yield f"{name}: {kind}"
        yield from (f"{name}{{{label}}}" for label in re.findall(r"\w+", labels))


def _scraped_metrics(text):
    for family in text_string_to_metric_families(text):
        if family.name.startswith("rollcall_"):
            yield f"{family.name}: {family.type}"
        # A counter may have no sample for a value until that has first happened.
        if family.name.startswith("rollcall_") and family.type != "counter":
            labels = {pair for sample in family.samples for pair in sample.labels.items()}
            for label, value in labels:
                if label in NAMING_LABELS and "last_success" not in family.name:
                    yield f"{family.name}{{{label}={value}}}"


def _class(name):
    kind = getattr(identity, name)
    yield from (f"{name} extends {base.__name__}" for base in kind.__mro__[1:-1])
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name}" for member in kind)
        return
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    for attribute, member in vars(kind).items():
        if attribute.startswith("_") and attribute not in ("__init__", "__aenter__", "__aexit__"):
            continue
        if isinstance(member, property):
            yield from _signature(f"property {name}.{attribute}", member.fget)
        elif inspect.isfunction(member):
            word = "async def" if inspect.iscoroutinefunction(member) else "def"
            yield from _signature(f"{word} {name}.{attribute}", member)


def _signature(name, function):
    signature = inspect.signature(function, eval_str=True)
    yield f"{name} -> {inspect.formatannotation(signature.return_annotation)}"
    for position, each in list(enumerate(signature.parameters.values()))[1:]:
        place = "by keyword" if each.kind is each.KEYWORD_ONLY else f"at {position}"
        yield f"{name} takes {each} {place}"


def _messages(descriptors):
    for message in descriptors:
        for field in message.fields:
            kind = field.message_type.full_name if field.message_type else f"type {field.type}"
            yield f"{field.full_name} = {field.number}: {'repeated ' * field.is_repeated}{kind}"
        for each in message.enum_types:
            yield from (f"{each.full_name}.{v.name} = {v.number}" for v in each.values)
        yield from _messages(message.nested_types)


def _string_literals():
    """Those of the whole package but the sandbox, whose emulator uses some of the same words."""
    package = ROOT / "operator/rollcall"
    return {
        node.value
        for path in package.rglob("*.py")
        if not path.is_relative_to(package / "sandbox")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }


def _leaves(value, path=""):
    """Yield each scalar and each empty collection in a JSON value, with its path."""
    if value and isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, f"{path}.{key}")
    elif value and isinstance(value, list):
        for each in value:
            yield from _leaves(each, f"{path}[]")
    else:
        yield path, value


def _json_shape(output):
    for path, value in _leaves(output):
        yield path
        if isinstance(value, str | int | float):
            yield f"{path}: {type(value).__name__}"
        if path.rpartition(".")[2] in NAMING_KEYS:
            yield f"{path} = {value}"


def _peer_message(data):
    response = DeltaDiscoveryResponse.FromString(data)
    yield response.type_url
    for resource in response.resources:
        offer = peering_pb2.Offer.FromString(resource.resource.value)
        for path, value in _leaves(MessageToDict(offer, preserving_proto_field_name=True)):
            passing = path.rpartition(".")[2] in PASSING_FIELDS
            yield f"{resource.name} {path}" + ("" if passing else f" = {value}")
