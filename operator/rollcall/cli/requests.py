"""The commands that ask something of the leader."""

import contextlib
from typing import TYPE_CHECKING, Annotated

import typer

from rollcall.cli.options import Context, Namespace
from rollcall.cli.session import with_cluster
from rollcall.diagnose.subjects import SourceName, parse_subject
from rollcall.model.kinds import SOURCE_KINDS
from rollcall.model.outputs import CLOUD_MAP
from rollcall.model.requests import Verb
from rollcall.model.sources import SourceKey

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube

_Source = Annotated[str, typer.Argument(metavar="KIND/NAME", help="Such as virtualnode/web.")]


def release(source: _Source, namespace: Namespace = None, context: Context = None) -> None:
    """Let go of the Cloud Map instances that protection keeps for a source, even a deleted one."""
    _ask("release", source, namespace, context)


def resync(source: _Source, namespace: Namespace = None, context: Context = None) -> None:
    """Have the leader list a source's Cloud Map services now, and repair what differs."""
    _ask("resync", source, namespace, context)


def _ask(verb: Verb, text: str, namespace: str | None, context: str | None) -> None:
    kind, name = _source_named(text)

    async def ask(kube: "Kube") -> str:
        from rollcall.diagnose.asking import ask_leader

        key = SourceKey(kind, namespace or kube.login.namespace, name)
        return await ask_leader(kube, verb, key)

    print(with_cluster(context, ask))


def _source_named(text: str) -> SourceName:
    kinds = [each.name for each in SOURCE_KINDS.values() if CLOUD_MAP in each.outputs]
    with contextlib.suppress(ValueError):
        if isinstance(subject := parse_subject(text), SourceName) and subject.kind in kinds:
            return subject
    expected = " or ".join(f"{each}/NAME" for each in kinds)
    raise typer.BadParameter(f"{text!r}: expected {expected}", param_hint="KIND/NAME")
