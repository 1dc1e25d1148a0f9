"""Progress bars and notices. They go to standard error, which leaves standard output for results."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def notify(message: str) -> None:
    console.print(message)


def counted(items: Iterable[Item], description: str, *, total: int) -> Iterator[Item]:
    """Yield the items under a progress bar."""
    yield from track(
        items, escape(description), total=total, console=console, disable=not (total and console.is_terminal)
    )
