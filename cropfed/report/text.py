"""Numbers and users' words as they are shown."""

import re

from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> Text:
    """For a terminal: no markup is read, and no escape sequence gets through."""
    return Text(_CONTROL.sub("?", text.encode(errors="replace").decode()))


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}%"


def span(interval: tuple[float, float] | None) -> str:
    return "–" if interval is None else f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def decimal(value: float | None, places: int = 3) -> str:
    return "–" if value is None else f"{value:,.{places}f}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.2f} MB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
