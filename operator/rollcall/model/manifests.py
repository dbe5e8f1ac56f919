"""Reading and writing the YAML and JSON that people keep Kubernetes objects in."""

import codecs
import json
import re
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from rollcall.model.bodies import Body
from rollcall.model.kubernetes_yaml import load_documents
from rollcall.model.problems import RollcallError

MAX_BYTES = 64 * 2**20
_PLAIN = re.compile(r"(?![yYnN]$)[A-Za-z][\w./-]*", re.ASCII)


def read_manifests(content: bytes, source: str) -> tuple[list[Body], list[str]]:
    """Return every object in a file, with Lists flattened, and a glimpse of each other document."""
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        items = list(_items(_documents(content.decode("utf-16" if wide else "utf-8-sig"))))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise RollcallError("BadManifest", f"Cannot read {source}: {cause}") from error
    others = [reprlib.repr(each) for each in items if not _is_object(each)]
    return list(filter(_is_object, items)), others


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
        return load_documents(text)
    return documents


def _items(documents: Iterable[Any]) -> Iterator[Any]:
    for document in documents:
        is_list = _is_object(document) and document["kind"].endswith("List") and "items" in document
        if is_list or isinstance(document, list):
            yield from _items([document["items"]] if is_list else document)
        elif document is not None:
            yield document


def _is_object(document: object) -> bool:
    keys = "apiVersion", "kind"
    return isinstance(document, dict) and all(isinstance(document.get(key), str) for key in keys)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        # kubectl would read `y` as true and `1e3` as a number, although PyYAML does not.
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, None if _PLAIN.fullmatch(text) else '"'
        )


_Dumper.add_representer(str, _Dumper.represent_text)
