"""Output that reads well at 80 columns, and in which users' text stays text."""

import json
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rollcall.model.bodies import Body

_COLOURS = {
    "ok": "green",
    "yes": "green",
    "Synced": "green",
    "Live": "green",
    "Stale": "yellow",
    "Expired": "red",
    "warning": "yellow",
    "unknown": "yellow",
    "failed": "red",
    "no": "red",
}


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def print_text(text: str, indent: int = 0, style: str = "", *, spaced: bool = False) -> None:
    if spaced:
        print()
    _print(Padding.indent(Text(_printable(text), style), indent))


def print_unchecked(unchecked: Sequence[Body]) -> None:
    if unchecked:
        print_text("Not checked", style="bold", spaced=True)
    for each in unchecked:
        print_text("{subject}. {why}".format_map(each), indent=2)


def print_table(
    rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: int = 0
) -> None:
    """Print rows in columns. Only the last column wraps, so that names can be copied."""
    cells = [[_printable(str(cell)) for cell in row] for row in rows]
    table = Table(box=None, pad_edge=False, show_header=bool(header))
    for number in range(count := len(header or cells[0])):
        table.add_column(
            header[number] if header else "", no_wrap=number < count - 1, overflow="fold"
        )
    for row in cells:
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in row))
    fixed = sum(
        max(map(len, column)) + 2
        for column in list(zip(*filter(None, [header, *cells]), strict=True))[:-1]
    )
    longest_word = min(max(len(word) for row in cells for word in row[-1].split(" ")), 24)
    _print(Padding.indent(table, indent), at_least=indent + fixed + longest_word)


def _print(renderable: Padding, at_least: int = 0) -> None:
    console = Console()
    # Into a pipe, lines stay whole for grep.
    console.width = max(console.width if console.is_terminal else 10_000, at_least)
    with console.capture() as captured:
        console.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)
