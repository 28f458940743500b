"""Placing boxes and arrows, with the Graphviz that pygraphviz's wheel holds.

Graphviz sees numbers and sizes only. No user's text reaches it, and no font changes the result.
"""

import math
import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import pygraphviz

from sidecar.text.terminal import printable

# A drawing wider than the page's column runs downward instead, if that is narrower.
_COLUMN = 1180
# Up to 34 characters, ending between two words if it can.
_LINE = re.compile(r".{1,34}$|.{16,33}[._ -]|.{34}")
_MARGIN = 6
_PER_INCH = 72

# The library has no annotations.
_AGraph: Any = pygraphviz.AGraph


@dataclass(frozen=True)
class Node:
    label: str
    detail: str
    href: str
    # CSS classes.
    style: str
    tooltip: str = ""
    # The label and the link of a frame to draw around all the nodes that have the same.
    frame: tuple[str, str] | None = None


@dataclass
class Graph:
    nodes: dict[Hashable, Node] = field(default_factory=dict)
    # With a tooltip for each.
    edges: dict[tuple[Hashable, Hashable], str] = field(default_factory=dict)
    # Pixels from each row of boxes to the next.
    gap: int = 30


@dataclass(frozen=True)
class Box:
    node: Node
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Arrow:
    """`source` and `target` are indexes of boxes, and the shapes are SVG paths."""

    source: int
    target: int
    line: str
    head: str
    tooltip: str


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    frames: list[Box]
    boxes: list[Box]
    arrows: list[Arrow]


def wrapped(text: str) -> list[str]:
    """Nothing is left out, because two names can differ anywhere."""
    return _LINE.findall(printable(text))


def draw(graph: Graph) -> Drawing:
    across = _draw(graph, "LR")
    if across.width <= _COLUMN:
        return across
    return min(across, _draw(graph, "TB"), key=lambda drawing: drawing.width)


def _draw(graph: Graph, direction: str) -> Drawing:
    numbers = {key: number for number, key in enumerate(graph.nodes)}
    sizes = [_size(node) for node in graph.nodes.values()]
    members: dict[tuple[str, str], list[int]] = {}
    gap = graph.gap / _PER_INCH
    dot = _AGraph(directed=True, rankdir=direction, nodesep=gap / 2, ranksep=gap)
    try:
        dot.node_attr.update(shape="box", label="", fixedsize="true")
        dot.edge_attr.update(arrowsize=0.7)
        for number, (node, size) in enumerate(zip(graph.nodes.values(), sizes, strict=True)):
            dot.add_node(number, width=size[0] / _PER_INCH, height=size[1] / _PER_INCH)
            if node.frame:
                members.setdefault(node.frame, []).append(number)
        frames = {
            frame: dot.add_subgraph(inside, name=f"cluster{inside[0]}", margin=26)
            for frame, inside in members.items()
        }
        for source, target in graph.edges:
            dot.add_edge(numbers[source], numbers[target])
        dot.layout("dot")

        _, _, width, height = _numbers(dot.graph_attr["bb"])
        page = _Page(height)
        return Drawing(
            math.ceil(width) + 2 * _MARGIN,
            math.ceil(height) + 2 * _MARGIN,
            [page.frame(*frame, subgraph) for frame, subgraph in frames.items()],
            [
                page.box(node, dot.get_node(number), *sizes[number])
                for number, node in enumerate(graph.nodes.values())
            ],
            [
                page.arrow(dot.get_edge(numbers[source], numbers[target]), tooltip)
                for (source, target), tooltip in graph.edges.items()
            ],
        )
    finally:
        dot.close()


@dataclass(frozen=True)
class _Page:
    """Turns Graphviz's places, where y runs upward, into SVG's."""

    height: float

    def point(self, x: float, y: float) -> tuple[float, float]:
        return round(x + _MARGIN, 1), round(self.height - y + _MARGIN, 1)

    def box(self, node: Node, placed: Any, width: int, height: int) -> Box:
        x, y = self.point(*_numbers(placed.attr["pos"]))
        return Box(node, round(x - width / 2), round(y - height / 2), width, height)

    def frame(self, label: str, href: str, placed: Any) -> Box:
        left, bottom, right, top = _numbers(placed.graph_attr["bb"])
        x, y = map(round, self.point(left, top))
        return Box(Node(label, "", href, ""), x, y, round(right - left), round(top - bottom))

    def arrow(self, placed: Any, tooltip: str) -> Arrow:
        # The tip of the head, and then the points of a Bézier spline that ends at its base.
        places = placed.attr["pos"].replace("\\\n", "").removeprefix("e,").split()
        tip, *spline = (self.point(*_numbers(place)) for place in places)
        x, y = spline[-1]
        side_x, side_y = (y - tip[1]) * 0.45, (tip[0] - x) * 0.45
        head = [tip, (x + side_x, y + side_y), (x - side_x, y - side_y)]
        line = f"M{_path(spline[:1])}C{_path(spline[1:])}"
        return Arrow(int(placed[0]), int(placed[1]), line, f"M{_path(head)}Z", tooltip)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _path(points: list[tuple[float, float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _size(node: Node) -> tuple[int, int]:
    # The font sizes are those of catalog.css, and the lines' heights those of figure.html.
    label, detail = wrapped(node.label), wrapped(node.detail)
    widths = [46, *(13 * _ems(line) for line in label), *(11 * _ems(line) for line in detail)]
    if node.frame:
        # A frame is only as wide as its boxes and margins, and its name must fit.
        widths.append(13 * _ems(node.frame[0]) - 54)
    return round(max(widths)) + 26, 15 * len(label) + (14 * len(detail) + 15 if detail else 19)


def _ems(text: str) -> float:
    """A little more than the text takes in the usual system fonts."""

    def width(character: str) -> float:
        if character in "mwMW@%…" or unicodedata.east_asian_width(character) in "WF":
            return 1.0
        if character in "fijlrt.,:- ":
            return 0.42
        return 0.78 if character.isupper() else 0.64

    return sum(map(width, text))
