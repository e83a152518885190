"""The frame, axes and text that both charts share."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

# Mid tones on no background, so that one drawing reads on a white page and on a dark one.
INK, BLUE, ORANGE, GREEN, PURPLE = "#747d89", "#2b7de9", "#d4690f", "#26934a", "#9a62dd"

WIDTH = 900
CHAR_WIDTH = 7.6  # generous, since the reader's font is unknown

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Box:
    left: float
    top: float
    right: float
    bottom: float

    def x(self, share: float) -> float:
        return self.left + share * (self.right - self.left)

    def y(self, share: float) -> float:
        return self.bottom - share * (self.bottom - self.top)

    def overlaps(self, other: "Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


def literal(words: object) -> str:
    """Safe as the text of an element or an attribute."""
    return escape(_NOT_XML.sub("\ufffd", str(words)))


def shortened(words: str, most: int = 44) -> str:
    """Keeps the end, where the variants of a policy differ."""
    return words if len(words) <= most else f"{words[: most // 2]}…{words[1 - most // 2 :]}"


def drawing(title: str, height: float, parts: Iterable[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height:.0f}" width="{WIDTH}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="13"><title>{literal(title)}</title>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = INK, extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}" {extra}>{literal(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str = INK, extra: str = "") -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}" {extra}/>'


def shade(box: Box, colour: str, opacity: float, title: str) -> str:
    return (
        f'<rect x="{box.left:.1f}" y="{box.top:.1f}" width="{max(1, box.right - box.left):.1f}" '
        f'height="{box.bottom - box.top:.1f}" fill="{colour}" opacity="{opacity}">'
        f"<title>{literal(title)}</title></rect>"
    )


def value_axis(plot: Box, peak: float, label: str, ticks: int = 5) -> tuple[float, list[str]]:
    """Grid lines from zero to a round number at or above `peak`, and that number. `label` has {} for each."""
    rough = (peak or 1) / ticks
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= rough)
    count = math.ceil((peak or 1) / step)
    digits = max(0, -math.floor(math.log10(step)))
    parts = []
    for n in range(count + 1):
        y = plot.y(n / count)
        parts.append(line(plot.left, y, plot.right, y, extra=f'opacity="{0.2 if n else 0.7}"'))
        parts.append(text(plot.left - 8, y + 4, label.format(f"{n * step:,.{digits}f}"), "end"))
    return count * step, parts
