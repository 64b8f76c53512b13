"""Printing. Whatever comes from a user's file is shown as plain text."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
WIDTH = 100
T = TypeVar("T")


def printable(text: str) -> str:
    """Control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def complain(message: str, kind: str = "error") -> None:
    """Only an indented line stays a line of its own, since it cannot pass for another message."""
    lines = map(printable, f"{kind}: {message}".split("\n  "))
    print("\n  ".join(lines), file=sys.stderr, flush=True)


def figure(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:,.{0 if value >= 1000 else digits}f}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """The first columns hold text, which folds to fit; the others hold figures.

    A row of one cell is a heading for the rows below it.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for position, heading in enumerate(headings):
        if position < text_columns:
            grid.add_column(Text(printable(heading)), overflow="fold")
        else:
            grid.add_column(Text(printable(heading)), justify="right", no_wrap=True)
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row), style="" if row[1:] else "bold")
    Console(width=WIDTH).print(grid)


def grouped(rows: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
    """Turns each row's first cell into a heading above the rows that share it."""
    current = None
    for group, name, *cells in rows:
        if group != current:
            current = group
            yield [group]
        yield [f" {name}", *cells]


def progress(items: Iterable[T], labels: Sequence[str], activity: str) -> Iterator[T]:
    """A bar on a terminal; elsewhere, a line for each item that is done."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        yield from track(items, activity, len(labels), console=Console(stderr=True), transient=True)
        return
    for number, (item, label) in enumerate(zip(items, labels, strict=True), 1):
        line = f"{activity} {number}/{len(labels)} {printable(label)}"
        print(line[:WIDTH], file=sys.stderr, flush=True)
        yield item
