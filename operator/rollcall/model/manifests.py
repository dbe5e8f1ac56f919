"""Reading and writing the YAML and JSON that people keep Kubernetes objects in."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from rollcall.model.bodies import Body
from rollcall.model.problems import RollcallError

MAX_BYTES = 64 * 2**20
_PLAIN = re.compile(r"(?![yYnN]$)[A-Za-z][\w./-]*", re.ASCII)


def read_manifests(content: bytes, source: str) -> list[Body]:
    """Return every object in a file, with Lists flattened."""
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return list(_objects(_documents(content.decode("utf-16" if wide else "utf-8-sig"))))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise RollcallError("BadManifest", f"Cannot read {source}: {cause}") from error


def write_manifests(bodies: Iterable[Body]) -> str:
    return yaml.dump_all(bodies, Dumper=_Dumper, sort_keys=False, explicit_start=True)


def _documents(text: str) -> list[Any]:
    # JSON is tried first, because it may be indented with tabs or be several values in a row.
    documents, decoder, rest = [], json.JSONDecoder(), text.strip()
    try:
        while rest:
            document, end = decoder.raw_decode(rest)
            documents.append(document)
            rest = rest[end:].lstrip()
    except ValueError:
        return list(yaml.safe_load_all(text))
    return documents


def _objects(documents: Iterable[Any]) -> Iterator[Body]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif (
            isinstance(document, dict)
            and str(document.get("kind")).endswith("List")
            and "items" in document
        ):
            yield from _objects([document["items"]])
        elif isinstance(document, dict) and {"apiVersion", "kind"} <= document.keys():
            yield document
        elif document is not None:
            raise ValueError(
                f"{str(document)[:60]!r} is not an object with an apiVersion and a kind"
            )


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        # kubectl would read `y` as true and `1e3` as a number, although PyYAML does not.
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, None if _PLAIN.fullmatch(text) else '"'
        )


_Dumper.add_representer(str, _Dumper.represent_text)
