"""What a Service's `rollcall.dev/` annotations ask for. A typo must never empty a service."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from rollcall.model.annotation_values import (
    PREFIX,
    comma_list,
    invalid_annotation,
    keyword,
    parse_flag,
    single_value,
    wrong_value,
)
from rollcall.model.cloudmap import CloudMapSpec, HealthCheck, Target
from rollcall.model.kinds import SOURCE_KINDS
from rollcall.model.pods import PortRef
from rollcall.model.problems import Problem, RollcallError, some_of
from rollcall.model.services import Service
from rollcall.model.sources import CLUSTER_SET, SourceKey, name_of

T = TypeVar("T")
Annotations = Mapping[str, str]

_OPTIONS = (
    "port attributes pod-labels health-check ttl record-types create-service deletion-policy "
    "adopt target"
)
_CLOUD_MAP_KEYS = ("cloud-map", *(f"cloud-map-{option}" for option in _OPTIONS.split()))
_KNOWN_KEYS = (*_CLOUD_MAP_KEYS, "backends", "export", "protect")
# Remembered beside the annotations, in case the port that they name is renamed.
_LAST_PORT = "(target port)"
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_MOST_BACKENDS = 64
_MOST_POD_LABELS = 64
_LONGEST_PORT_NAME = 63


class _Parsed(NamedTuple, Generic[T]):
    """The result of parsing one group of annotations."""

    value: T | None
    accepted: Annotations
    """The value written out again. This is what is recorded, since a user's text has no bound."""
    spec_warning: Problem | None = None


def interpret(service: Service, last_valid: Annotations) -> Service:
    """Apply the annotations, falling back on `last_valid` for a group that has a mistake in it."""
    if not service.annotations:
        return service
    unknown = _unknown_keys(service.annotations)
    # The unknown key may be a known one misspelt, so a key that is missing has not been removed.
    written = {**last_valid, **service.annotations} if unknown else service.annotations
    cloud_map = _read(
        [*_CLOUD_MAP_KEYS, _LAST_PORT], written, last_valid, lambda a: _cloud_map(a, service)
    )
    backends = _read(["backends"], written, last_valid, lambda a: _backends(a, service))
    if misplaced := "backends" in written and _misplaced_backends(service):
        earlier = _read(["backends"], last_valid, {}, lambda a: _backends(a, service))
        backends = earlier._replace(spec_warning=misplaced)
    export = _read(["export"], written, last_valid, _flag)
    protect = _read(["protect"], written, last_valid, _flag)
    lost_cloud_map = None if cloud_map.value else cloud_map.spec_warning or unknown
    lost_backends = None if backends.value or service.selector else backends.spec_warning or unknown
    # A replica that has not read the last valid annotations must not end an export.
    export_unknown = export.value is None and (unknown or export.spec_warning)
    groups = cloud_map, backends, export, protect
    return replace(
        service,
        cloud_map=cloud_map.value,
        backends=backends.value or (),
        exported=None if export_unknown else bool(export.value),
        protect=True if protect.spec_warning and protect.value is None else protect.value,
        accepted={key: text for each in groups for key, text in each.accepted.items()},
        spec_warning=_joined(unknown, *(each.spec_warning for each in groups)),
        problem=lost_cloud_map or lost_backends,
        cloud_map_invalid=not cloud_map.value and "cloud-map" in map(_meant, service.annotations),
        selector_invalid=bool(lost_backends),
    )


def _read(
    keys: Sequence[str],
    written: Annotations,
    last_valid: Annotations,
    parse: Callable[[Annotations], _Parsed[T]],
) -> _Parsed[T]:
    """Parse one group of annotations, or its last valid version if it has a mistake.

    The first of `keys` turns the group on. Without it, the others mean nothing.
    """
    group = {key: written[key] for key in keys if key in written}
    if keys[0] not in group:
        return _Parsed(None, {})
    try:
        return parse(group)
    except RollcallError as error:
        kept = {key: last_valid[key] for key in keys if key in last_valid}
        value, accepted, _ = _read(keys, kept, {}, parse)
        return _Parsed(value, accepted or kept, invalid_annotation(str(error)).problem)


def _meant(key: str) -> str | None:
    """Return the known key that this one is, or is most likely a misspelling of."""
    if key in _KNOWN_KEYS:
        return key
    return next(iter(difflib.get_close_matches(key.lower(), _KNOWN_KEYS, n=1)), None)


def _unknown_keys(annotations: Annotations) -> Problem | None:
    def describe(key: str) -> str:
        guess = _meant(key)
        return f"{PREFIX}{key} (did you mean {PREFIX}{guess}?)" if guess else PREFIX + key

    if unknown := sorted(annotations.keys() - set(_KNOWN_KEYS)):
        listed = some_of(list(map(describe, unknown)))
        return Problem("UnknownAnnotation", f"Rollcall does not know the annotation {listed}.")
    return None


def _flag(group: Annotations) -> _Parsed[bool]:
    [(key, text)] = group.items()
    value = parse_flag(key, text)
    return _Parsed(value, {key: "true" if value else "false"})


def _cloud_map(group: Annotations, service: Service) -> _Parsed[CloudMapSpec]:
    def choice(option: str, *choices: str) -> str | None:
        key = f"cloud-map-{option}"
        return keyword(key, group[key], choices) if key in group else None

    health_checks: dict[str | None, HealthCheck] = {"None": "None", "Custom": "Custom"}
    record_types = comma_list(group.get("cloud-map-record-types", "").replace("+", ","))
    attributes = dict(map(_attribute, comma_list(group.get("cloud-map-attributes", ""))))
    target = _target(group["cloud-map"], service)
    port, port_name = _port(group, service)
    spec = CloudMapSpec(
        target=target,
        port=port,
        port_name=port_name,
        load_balancer=choice("target", "pods", "load-balancer") == "load-balancer",
        attributes=tuple(attributes.items()),
        pod_labels=_pod_labels(group.get("cloud-map-pod-labels", "")),
        health_check=health_checks.get(choice("health-check", "None", "Custom")),
        ttl=_ttl(group["cloud-map-ttl"]) if "cloud-map-ttl" in group else None,
        record_types=frozenset(
            keyword("cloud-map-record-types", each, ("A", "AAAA", "SRV")) for each in record_types
        ),
        create_service=choice("create-service", "true", "false") != "false",
        retain=choice("deletion-policy", "Delete", "Retain") == "Retain",
        adopt=choice("adopt", "true", "false") == "true",
    )
    return _Parsed(spec, _annotations_of(spec, group.get("cloud-map-port")))


def _annotations_of(spec: CloudMapSpec, port_text: str | None) -> Annotations:
    """Return the shortest annotations that give this spec."""
    options = {
        "attributes": ",".join(f"{key}={value}" for key, value in spec.attributes),
        "pod-labels": ",".join(spec.pod_labels),
        "health-check": spec.health_check,
        "ttl": None if spec.ttl is None else str(spec.ttl),
        "record-types": ",".join(sorted(spec.record_types)),
        "create-service": None if spec.create_service else "false",
        "deletion-policy": "Retain" if spec.retain else None,
        "adopt": "true" if spec.adopt else None,
        "target": "load-balancer" if spec.load_balancer else None,
    }
    annotations = {"cloud-map": str(spec.target)}
    annotations |= {f"cloud-map-{option}": text for option, text in options.items() if text}
    if port_text is not None and spec.port:
        annotations["cloud-map-port"] = single_value(port_text).lower()[:_LONGEST_PORT_NAME]
        annotations[_LAST_PORT] = f"{spec.port.port}/{spec.port.protocol}"
    return annotations


def _target(text: str, service: Service) -> Target:
    parts = [part.strip() for part in single_value(text).split("/")]
    if parts[0].startswith("arn:"):  # which has a slash of its own
        parts[:2] = ["/".join(parts[:2])]
    if len(parts) > 2 or not all(parts) or "," in parts[0]:
        raise wrong_value("cloud-map", text, "NAMESPACE or NAMESPACE/SERVICE")
    return Target(parts[0], parts[1] if len(parts) == 2 else service.key.name)


def _port(group: Annotations, service: Service) -> tuple[PortRef | None, str | None]:
    """Return the target of the Service port that is registered, and that port's name."""
    if (text := group.get("cloud-map-port")) is None:
        return (service.ports[0].target, service.ports[0].name) if service.ports else (None, None)
    named = single_value(text).lower()
    for port in service.ports:
        if named in (port.name or None, str(port.port)):
            return port.target, port.name
    if _LAST_PORT in group:
        target, _, protocol = group[_LAST_PORT].partition("/")
        last = PortRef(int(target) if target.isdecimal() else target, protocol)
        return last, next((port.name for port in service.ports if port.target == last), None)
    known = some_of([port.name or str(port.port) for port in service.ports]) or "it has none"
    raise wrong_value("cloud-map-port", text, f"the name or number of one of its ports ({known})")


def _attribute(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise wrong_value("cloud-map-attributes", text, "KEY=VALUE, with commas between pairs")
    return key.strip(), value.strip()


def _pod_labels(text: str) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(comma_list(text)))
    if len(keys) > _MOST_POD_LABELS:
        raise wrong_value("cloud-map-pod-labels", text, f"at most {_MOST_POD_LABELS} keys, or *")
    return keys


def _ttl(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", single_value(text)):
        raise wrong_value("cloud-map-ttl", text, "a whole number of seconds")
    return int(single_value(text))


def _backends(group: Annotations, service: Service) -> _Parsed[tuple[SourceKey, ...]]:
    items = comma_list(group["backends"])
    if not 0 < len(items) <= _MOST_BACKENDS:
        expected = f"1 to {_MOST_BACKENDS} of virtualnode/NAME, with commas between them"
        raise wrong_value("backends", group["backends"], expected)
    keys = tuple(dict.fromkeys(_backend(item, service.key.namespace) for item in items))
    return _Parsed(keys, {"backends": ",".join(map(name_of, keys))})


def _backend(text: str, namespace: str) -> SourceKey:
    kind, *path = (part.strip() for part in text.split("/"))
    if len(path) > 1:
        raise wrong_value(
            "backends",
            text,
            f"KIND/NAME: backends are in {namespace}, never another namespace",
        )
    kinds = [*(name for name, each in SOURCE_KINDS.items() if each.is_backend), CLUSTER_SET]
    if kind.lower() not in kinds or not path or not _OBJECT_NAME.fullmatch(path[0]):
        raise wrong_value("backends", text, " or ".join(f"{each}/NAME" for each in kinds))
    return SourceKey(kind.lower(), namespace, path[0])


def _misplaced_backends(service: Service) -> Problem | None:
    if service.selector or service.external_name is not None:
        why = "has a selector" if service.selector else "is an ExternalName"
        return invalid_annotation(
            f"{PREFIX}backends cannot be used on a Service that {why}."
        ).problem
    return None


def _joined(*spec_warnings: Problem | None) -> Problem | None:
    found = [warning for warning in spec_warnings if warning]
    return Problem(found[0].reason, " ".join(each.message for each in found)) if found else None
