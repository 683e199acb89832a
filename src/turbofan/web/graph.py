"""Draws a DAG. Each open group is laid out alone, and is then one large box in its parent."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from turbofan.core.spec import DagSpec
from turbofan.web.layout import LayoutLink, LayoutNode, Point, arrange
from turbofan.web.outline import Entry, Folds, outline

BOX_HEIGHT = 52
GROUP_HEADER = 38
PADDING = 16
CHARACTER_WIDTH = 7.4
MAX_LABEL = 36
MAX_EDGES = 5_000


class Box(NamedTuple):
    entry: Entry
    label: str
    x: int
    y: int
    width: int
    height: int


class Edge(NamedTuple):
    source: str
    target: str
    path: str


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    edges: list[Edge]
    edges_left_out: int


class _Port(NamedTuple):
    """Where the edges of a box inside a group cross the group's border."""

    leaf: Entry
    outward: bool


_Stop = Entry | _Port
_Leg = tuple[_Stop, Entry, _Stop, Entry]
"""A piece of an edge within one group: each end, and the box in it that the edge belongs to."""


@dataclass
class _Level:
    """The inside of one open group, in coordinates from its own corner."""

    legs: dict[_Leg, list[Point]] = field(default_factory=dict)
    corners: dict[_Stop, Point] = field(default_factory=dict)
    width: float = 0
    height: float = 0


def draw(spec: DagSpec, folds: Folds) -> Drawing:
    root = outline(spec, folds)
    entries = list(root.visible())
    leaf_of = {task_id: e for e in entries if not e.is_open for task_id in e.task_ids}
    pairs = dict.fromkeys(
        (leaf_of[upstream], leaf_of[task.task_id])
        for task in spec.tasks
        for upstream in task.upstream
        if leaf_of[upstream] is not leaf_of[task.task_id]
    )
    # The first edge into each box decides its column, so those are the last to be left out.
    firsts = {target: (source, target) for source, target in pairs}
    kept = list(pairs) if len(pairs) <= MAX_EDGES else list(firsts.values())

    levels: dict[Entry, _Level] = defaultdict(_Level)
    journeys = [_legs(source, target) for source, target in kept]
    for journey in journeys:
        for group, leg in journey:
            levels[group].legs[leg] = []
    for group in reversed([root, *entries]):
        if group.is_open:
            _lay_out(group, levels)

    origins: dict[Entry, Point] = {root: (0, 0)}
    boxes = []
    for entry in entries:
        assert entry.parent
        (left, top), (x, y) = origins[entry.parent], levels[entry.parent].corners[entry]
        origins[entry] = (left + x, top + y)
        width, height, _ = _node(entry, levels)
        boxes.append(Box(entry, _label(entry), *map(round, (left + x, top + y, width, height))))
    edges = []
    for (source, target), journey in zip(kept, journeys, strict=True):
        points = [
            (origins[group][0] + x, origins[group][1] + y)
            for group, leg in journey
            for x, y in levels[group].legs[leg]
        ]
        edges.append(Edge(source.id, target.id, _path(points)))
    size = round(levels[root].width), round(levels[root].height)
    return Drawing(*size, boxes, edges, len(pairs) - len(kept))


def _legs(source: Entry, target: Entry) -> list[tuple[Entry, _Leg]]:
    """An edge's way out of the groups around its source, across, and in to its target."""
    leaving: list[tuple[Entry, _Leg]] = []
    entering: list[tuple[Entry, _Leg]] = []
    one, two = source, target
    while one.parent is not two.parent:
        assert one.parent and two.parent
        if one.depth >= two.depth:
            leaving.append((one.parent, (one, source, _Port(source, True), source)))
            one = one.parent
        else:
            entering.append((two.parent, (_Port(target, False), target, two, target)))
            two = two.parent
    assert one.parent
    return [*leaving, (one.parent, (one, source, two, target)), *reversed(entering)]


def _lay_out(group: Entry, levels: dict[Entry, _Level]) -> None:
    level = levels[group]
    ports = [stop for leg in level.legs for stop in (leg[0], leg[2]) if isinstance(stop, _Port)]
    stops: list[_Stop] = [*group.children, *dict.fromkeys(ports)]
    index = {stop: position for position, stop in enumerate(stops)}

    def meets(stop: _Stop, leaf: Entry, outward: bool) -> float:
        if isinstance(stop, _Port):
            return 0
        return BOX_HEIGHT / 2 if stop is leaf else levels[stop].corners[_Port(leaf, outward)][1]

    result = arrange(
        [_node(stop, levels) for stop in stops],
        [
            LayoutLink(index[one], index[two], meets(one, source, True), meets(two, target, False))
            for one, source, two, target in level.legs
        ],
    )
    left = 0 if any(not port.outward for port in ports) else PADDING
    right = 0 if any(port.outward for port in ports) else PADDING
    top = GROUP_HEADER if group.parent else PADDING
    level.width = max(left + result.width + right, len(_label(group)) * CHARACTER_WIDTH + 80)
    level.height = top + result.height + PADDING
    for stop, (x, y) in zip(stops, result.corners, strict=True):
        level.corners[stop] = (x + left, y + top)
    for leg, route in zip(level.legs, result.routes, strict=True):
        level.legs[leg] = [(x + left, y + top) for x, y in route]


def _node(stop: _Stop, levels: dict[Entry, _Level]) -> LayoutNode:
    if isinstance(stop, _Port):
        return LayoutNode(0, 0, "last" if stop.outward else "first")
    if stop.is_open:
        return LayoutNode(levels[stop].width, levels[stop].height)
    width = len(_label(stop)) * CHARACTER_WIDTH + (68 if stop.group else 52)
    counted = stop.task is None or stop.task.length is not None or stop.task.stream is not None
    return LayoutNode(max(round(width), 184 if counted else 148), BOX_HEIGHT)


def _label(entry: Entry) -> str:
    half = MAX_LABEL // 2
    label = entry.label
    return label if len(label) <= MAX_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def _path(points: list[Point]) -> str:
    parts = [f"M{points[0][0]:.0f} {points[0][1]:.0f}"]
    for (x1, y1), (x2, y2) in pairwise(points):
        if y1 != y2 or x2 < x1:
            bend = (x2 - x1) / 2 if x2 > x1 else 90
            parts.append(f"C{x1 + bend:.0f} {y1:.0f} {x2 - bend:.0f} {y2:.0f} {x2:.0f} {y2:.0f}")
        elif parts[-1][0] == "H":
            parts[-1] = f"H{x2:.0f}"
        else:
            parts.append(f"H{x2:.0f}")
    return "".join(parts)
