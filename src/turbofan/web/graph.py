"""Draws a DAG. Each open group is laid out alone, and is then one large box in its parent.

The layout always runs from left to right. For a graph that runs downwards, the boxes go into it
turned on their side, and x and y change places at the end.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Literal, NamedTuple

from turbofan.core.spec import DagSpec
from turbofan.web.layout import LayoutLink, LayoutNode, Point, arrange
from turbofan.web.outline import Entry, Folds, outline

BOX_HEIGHT = 52
GROUP_HEADER = 38
PADDING = 16
CHARACTER_WIDTH = 8
MAX_LABEL = 36
MAX_EDGE_LABEL = 24
MAX_EDGES = 5_000
READABLE_WIDTH = 1120
"""A laptop's window shows this much of a graph with its text still easy to read."""

Direction = Literal["right", "down"]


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


class PlacedLabel(NamedTuple):
    text: str
    shown: str
    x: int
    y: int


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    edges: list[Edge]
    edges_left_out: int
    labels: list[PlacedLabel]
    is_downward: bool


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
    rooms: dict[_Leg, float] = field(default_factory=dict)
    corners: dict[_Stop, Point] = field(default_factory=dict)
    width: float = 0
    height: float = 0


def draw_to_fit(spec: DagSpec, folds: Folds, direction: Direction | None) -> Drawing:
    """Without a direction, a long and narrow graph runs downwards, the way that a page scrolls."""
    drawing = draw(spec, folds, direction == "down")
    if direction or drawing.width <= READABLE_WIDTH or drawing.height > READABLE_WIDTH:
        return drawing
    turned = draw(spec, folds, is_downward=True)
    return turned if turned.width <= READABLE_WIDTH else drawing


def draw(spec: DagSpec, folds: Folds, is_downward: bool = False) -> Drawing:
    def turned(x: float, y: float) -> tuple[int, int]:
        return (round(y), round(x)) if is_downward else (round(x), round(y))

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
    texts, names = _edge_texts(spec, leaf_of), _names([root, *entries])
    labelled = []
    for pair, journey in zip(kept, journeys, strict=True):
        for group, leg in journey:
            levels[group].legs[leg] = []
            if pair in texts and not any(isinstance(stop, _Port) for stop in leg):
                shown = _shortened(texts[pair], MAX_EDGE_LABEL)
                levels[group].rooms[leg] = 0 if is_downward else 6.2 * len(shown) + 28
                labelled.append((group, leg, texts[pair], shown))
    for group in reversed([root, *entries]):
        if group.is_open:
            _lay_out(group, levels, names, is_downward)

    origins: dict[Entry, Point] = {root: (0, 0)}
    boxes = []
    for entry in entries:
        assert entry.parent
        (left, top), (x, y) = origins[entry.parent], levels[entry.parent].corners[entry]
        origins[entry] = (left + x, top + y)
        width, height, _ = _node(entry, levels, names, is_downward)
        boxes.append(Box(entry, names[entry], *turned(left + x, top + y), *turned(width, height)))
    edges = []
    for (source, target), journey in zip(kept, journeys, strict=True):
        points = [
            (origins[group][0] + x, origins[group][1] + y)
            for group, leg in journey
            for x, y in levels[group].legs[leg]
        ]
        edges.append(Edge(source.id, target.id, _path(points, is_downward)))
    labels = []
    for group, leg, text, shown in labelled:
        (left, top), (x1, y1), (x2, y2) = origins[group], *levels[group].legs[leg][-2:]
        labels.append(PlacedLabel(text, shown, *turned(left + (x1 + x2) / 2, top + (y1 + y2) / 2)))
    size = turned(levels[root].width, levels[root].height)
    return Drawing(*size, boxes, edges, len(pairs) - len(kept), labels, is_downward)


def _edge_texts(spec: DagSpec, leaf_of: dict[str, Entry]) -> dict[tuple[Entry, Entry], str]:
    """A label to or from a group goes on the first of the edges that it stands for."""
    upstream = {task.task_id: task.upstream for task in spec.tasks}
    texts: dict[tuple[Entry, Entry], str] = {}
    for label in spec.edge_labels:
        sources, targets = (
            [name] if name in upstream else spec.tasks_of_group(name) or []
            for name in (label.source, label.target)
        )
        edges = ((one, two) for two in targets for one in upstream[two] if one in sources)
        for source, target in islice(edges, 1):
            texts.setdefault((leaf_of[source], leaf_of[target]), label.text)
    return texts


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


def _lay_out(
    group: Entry, levels: dict[Entry, _Level], names: dict[Entry, str], is_downward: bool
) -> None:
    level = levels[group]
    ports = [stop for leg in level.legs for stop in (leg[0], leg[2]) if isinstance(stop, _Port)]
    stops: list[_Stop] = [*group.children, *dict.fromkeys(ports)]
    index = {stop: position for position, stop in enumerate(stops)}
    nodes = [_node(stop, levels, names, is_downward) for stop in stops]

    def meets(stop: _Stop, leaf: Entry, outward: bool) -> float:
        if isinstance(stop, _Port):
            return 0
        if stop is leaf:
            return nodes[index[stop]].height / 2
        return levels[stop].corners[_Port(leaf, outward)][1]

    links = []
    for leg in level.legs:
        one, source, two, target = leg
        heights = meets(one, source, True), meets(two, target, False)
        links.append(LayoutLink(index[one], index[two], *heights, level.rooms.get(leg, 0)))
    result = arrange(nodes, links)

    header = GROUP_HEADER if group.parent else PADDING
    left, top = (header, PADDING) if is_downward else (PADDING, header)
    left = 0 if any(not port.outward for port in ports) else left
    right = 0 if any(port.outward for port in ports) else PADDING
    title = len(names[group]) * CHARACTER_WIDTH + 80
    level.width = max(left + result.width + right, 0 if is_downward else title)
    level.height = max(top + result.height + PADDING, title if is_downward else 0)
    for stop, (x, y) in zip(stops, result.corners, strict=True):
        level.corners[stop] = (x + left, y + top)
    for leg, route in zip(level.legs, result.routes, strict=True):
        level.legs[leg] = [(x + left, y + top) for x, y in route]


def _node(
    stop: _Stop, levels: dict[Entry, _Level], names: dict[Entry, str], is_downward: bool
) -> LayoutNode:
    if isinstance(stop, _Port):
        return LayoutNode(0, 0, "last" if stop.outward else "first")
    if stop.is_open:
        return LayoutNode(levels[stop].width, levels[stop].height)
    counted = stop.task is None or stop.task.length is not None or stop.task.stream is not None
    needed = len(names[stop]) * CHARACTER_WIDTH + (68 if stop.group else 52)
    width = max(round(needed), 184 if counted else 148)
    return LayoutNode(BOX_HEIGHT, width) if is_downward else LayoutNode(width, BOX_HEIGHT)


def _names(entries: list[Entry]) -> dict[Entry, str]:
    """Long labels lose their middle, unless that is all that tells them apart."""
    short = {entry.label: _shortened(entry.label, MAX_LABEL) for entry in entries}
    uses = Counter(short.values())
    return {e: short[e.label] if uses[short[e.label]] == 1 else e.label for e in entries}


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def _path(points: list[Point], is_downward: bool) -> str:
    def at(x: float, y: float) -> str:
        return f"{y:.0f} {x:.0f}" if is_downward else f"{x:.0f} {y:.0f}"

    parts, straight = [f"M{at(*points[0])}"], "V" if is_downward else "H"
    for (x1, y1), (x2, y2) in pairwise(points):
        if y1 != y2 or x2 < x1:
            bend = (x2 - x1) / 2 if x2 > x1 else 90
            parts.append(f"C{at(x1 + bend, y1)} {at(x2 - bend, y2)} {at(x2, y2)}")
        elif parts[-1][0] == straight:
            parts[-1] = f"{straight}{x2:.0f}"
        else:
            parts.append(f"{straight}{x2:.0f}")
    return "".join(parts)
