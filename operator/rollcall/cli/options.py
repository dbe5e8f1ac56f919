"""The options that several commands share."""

import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from rollcall.runtime.values import dns_label

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube


T = TypeVar("T")


class Format(enum.StrEnum):
    TABLE = "table"
    JSON = "json"


OutputFormat = Annotated[Format, typer.Option("--output", "-o", help="How to print the answer.")]
Context = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", metavar="NAME", help="Default: the context's.", parser=dns_label
    ),
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")]


def parsed(text: str, parse: Callable[[str], T], option: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise typer.BadParameter(f"{text!r}: {error}", param_hint=option) from error


def chosen_namespace(kube: "Kube", namespace: str | None, everywhere: bool) -> str | None:
    """Return the namespace that a command is to look at, or None for all of them."""
    return None if everywhere else namespace or kube.login.namespace
