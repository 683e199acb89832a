"""Places the boxes of a directed graph in columns, and routes its links between them.

This is Sugiyama's method with the ordering and placing steps made one: a sweep sorts a column by
where its neighbours want each box, and then moves the boxes as little as will keep them apart.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

COLUMN_GAP = 44
ROW_GAP = 14
MAX_CROSSINGS = 12_000
"""Past this, long links are drawn straight, behind the boxes: each track costs as much as a box."""

Point = tuple[float, float]


class LayoutNode(NamedTuple):
    width: float
    height: float
    pin: Literal["first", "last"] | None = None
    """Keeps it in a column of its own at one end."""


class LayoutLink(NamedTuple):
    source: int
    target: int
    source_y: float
    target_y: float
    """Where it meets each node, from the node's top."""
    room: float = 0
    """What its label needs in front of the target's column."""


class Arrangement(NamedTuple):
    width: float
    height: float
    corners: list[Point]
    routes: list[list[Point]]


@dataclass(slots=True, eq=False)
class _Slot:
    """A node, or the track in which long links cross a column."""

    column: int
    height: float
    y: float = 0
    # Each neighbour, with how far below its top this slot's top would make the link level.
    before: list[tuple["_Slot", float]] = field(default_factory=list)
    after: list[tuple["_Slot", float]] = field(default_factory=list)


def arrange(nodes: Sequence[LayoutNode], links: Sequence[LayoutLink]) -> Arrangement:
    if not nodes:
        return Arrangement(0, 0, [], [])
    ranks = _rank(nodes, links)
    slots = [_Slot(rank, node.height) for rank, node in zip(ranks, nodes, strict=True)]
    columns: list[list[_Slot]] = [[] for _ in range(max(ranks) + 1)]
    widths = [0.0] * len(columns)
    for slot, node in zip(slots, nodes, strict=True):
        columns[slot.column].append(slot)
        widths[slot.column] = max(widths[slot.column], node.width)
    tracks = _thread(slots, links, columns)
    height = _place(columns)

    rooms = [float(COLUMN_GAP)] * len(columns)
    for link in links:
        before = slots[link.target].column - 1
        rooms[before] = max(rooms[before], link.room)
    lefts = [0.0]
    for width, room, column in zip(widths, rooms, columns, strict=True):
        # Links that climb far need more room to be told apart.
        climb = max((abs(s.y + dy - slot.y) for slot in column for s, dy in slot.after), default=0)
        lefts.append(lefts[-1] + width + room + min(round(climb / 8), 80))

    routes = []
    for link, crossed in zip(links, tracks, strict=True):
        source, target = slots[link.source], slots[link.target]
        left, y = lefts[source.column], source.y + link.source_y
        route = [(left + nodes[link.source].width, y), (left + widths[source.column], y)]
        for track in crossed:
            left = lefts[track.column]
            route += [(left, track.y), (left + widths[track.column], track.y)]
        routes.append([*route, (lefts[target.column], target.y + link.target_y)])
    corners = [(lefts[slot.column], slot.y) for slot in slots]
    return Arrangement(lefts[-2] + widths[-1], height, corners, routes)


def _rank(nodes: Sequence[LayoutNode], links: Sequence[LayoutLink]) -> list[int]:
    """Each node's column. Groups can depend on each other, so there may be cycles."""
    after: list[list[int]] = [[] for _ in nodes]
    pending = [0] * len(nodes)
    for link in links:
        after[link.source].append(link.target)
        pending[link.target] += 1
    roots = [index for index, count in enumerate(pending) if not count]
    inset = int(any(node.pin == "first" for node in nodes))
    ranks = [0 if node.pin == "first" else inset for node in nodes]

    ready, done = deque(roots), [False] * len(nodes)
    for stuck in range(len(nodes)):
        while ready or not done[stuck]:
            index = ready.popleft() if ready else stuck
            done[index] = True
            for target in after[index]:
                if not done[target]:
                    ranks[target] = max(ranks[target], ranks[index] + 1)
                    pending[target] -= 1
                    if not pending[target]:
                        ready.append(target)

    last = 1 + max(rank for rank, node in zip(ranks, nodes, strict=True) if node.pin != "last")
    ranks = [last if node.pin == "last" else rank for rank, node in zip(ranks, nodes, strict=True)]
    for root in roots:
        if after[root] and not nodes[root].pin:
            ranks[root] = min(ranks[target] for target in after[root]) - 1
    return ranks


def _thread(
    slots: list[_Slot], links: Sequence[LayoutLink], columns: list[list[_Slot]]
) -> list[list[_Slot]]:
    """Join neighbours, and give each long link a track in the columns that it crosses.

    The long links of a busy node share their tracks, and so look like one that branches.
    """
    spans = [range(slots[link.source].column + 1, slots[link.target].column) for link in links]
    degree: dict[tuple[int, float, bool], int] = {}
    ends = [((k.source, k.source_y, True), (k.target, k.target_y, False)) for k in links]
    for span, pair in zip(spans, ends, strict=True):
        for end in pair:
            degree[end] = degree.get(end, 0) + bool(span)
    budget = MAX_CROSSINGS
    tracks: dict[tuple[tuple[int, float, bool], int], _Slot] = {}
    joined: set[tuple[_Slot, _Slot, float]] = set()
    crossings = []
    for link, span, pair in zip(links, spans, ends, strict=True):
        owner = max(pair, key=degree.__getitem__)
        crossed = []
        if len(span) <= budget:
            budget -= len(span)
            for column in span:
                if (owner, column) not in tracks:
                    tracks[owner, column] = _Slot(column, 0)
                    columns[column].append(tracks[owner, column])
                crossed.append(tracks[owner, column])
        crossings.append(crossed)
        stops = [(slots[link.source], link.source_y), *((track, 0.0) for track in crossed)]
        for (one, one_y), (two, two_y) in pairwise([*stops, (slots[link.target], link.target_y)]):
            if one.column < two.column and (one, two, one_y - two_y) not in joined:
                joined.add((one, two, one_y - two_y))
                two.before.append((one, one_y - two_y))
                one.after.append((two, two_y - one_y))
    return crossings


def _place(columns: list[list[_Slot]]) -> float:
    """Give each slot its `y`, from 0, and return the height of the whole."""
    for column in columns:
        _separate(column, [0.0] * len(column))
    for forward in (True, False, True, False, True):
        for column in columns if forward else reversed(columns):
            wanted = {}
            for slot in column:
                pulls = slot.before if forward else slot.after
                wanted[slot] = sum(s.y + dy for s, dy in pulls) / len(pulls) if pulls else slot.y
            column.sort(key=lambda slot: wanted[slot] + slot.height / 2)
            _separate(column, [wanted[slot] for slot in column])
    filled = [column for column in columns if column]
    top = min(column[0].y for column in filled)
    for column in filled:
        for slot in column:
            slot.y = round(slot.y - top)
    return max(column[-1].y + column[-1].height for column in filled)


def _separate(column: list[_Slot], wanted: list[float]) -> None:
    """The least-squares positions that keep the order: slots that collide move as one block."""
    blocks: list[tuple[float, int]] = []
    offsets = []
    offset = 0.0
    for slot, y in zip(column, wanted, strict=True):
        total, count = y - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            earlier_total, earlier_count = blocks.pop()
            total, count = total + earlier_total, count + earlier_count
        blocks.append((total, count))
        offsets.append(offset)
        offset += slot.height + ROW_GAP
    shifts = (total / count for total, count in blocks for _ in range(count))
    for slot, shift, offset in zip(column, shifts, offsets, strict=True):
        slot.y = shift + offset
