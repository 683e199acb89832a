import random
import re
from itertools import combinations

import pytest
from msgspec.structs import replace

from turbofan.core.spec import DagSpec, EdgeLabel, GroupSpec, TaskSpec
from turbofan.web.graph import MAX_EDGES, READABLE_WIDTH, draw, draw_to_fit
from turbofan.web.outline import Folds

OPEN = Folds(folded_by_default=False)


def spec(upstream, group_of=None, parents=None):
    return DagSpec(
        "dag",
        tuple(
            TaskSpec(name, tuple(before), group=(group_of or {}).get(name))
            for name, before in upstream.items()
        ),
        tuple(GroupSpec(name, name, parent) for name, parent in (parents or {}).items()),
    )


def random_spec(choose, groups):
    names = [f"task_{'x' * choose.randrange(20)}{n}" for n in range(choose.randint(1, 30))]
    parents = {}
    for number in range(groups):
        parents[f"group_{number}"] = choose.choice([None, *parents])
    upstream = {
        t: choose.sample(names[:n], min(n, choose.randrange(3))) for n, t in enumerate(names)
    }
    return spec(upstream, {name: choose.choice([None, *parents]) for name in names}, parents)


def holds(outer, x, y):
    return outer.x <= x <= outer.x + outer.width and outer.y <= y <= outer.y + outer.height


def points(edge):
    """The corners of an edge's path."""
    found = []
    for command, numbers in re.findall(r"([MCH])([^MCH]+)", edge.path):
        values = [int(number) for number in numbers.split()]
        found.append((values[0], found[-1][1]) if command == "H" else tuple(values[-2:]))
    return found


@pytest.mark.parametrize("seed", range(30))
def test_boxes_lie_apart_inside_their_groups_and_edges_join_them(seed):
    choose = random.Random(seed)
    dag = random_spec(choose, groups=5)
    drawing = draw(dag, Folds(False, frozenset({"group_3"})))
    boxes = {box.entry.id: box for box in drawing.boxes}

    for one, two in combinations(drawing.boxes, 2):
        if one.entry.parent is two.entry.parent:
            apart_x = one.x + one.width < two.x or two.x + two.width < one.x
            assert apart_x or one.y + one.height < two.y or two.y + two.height < one.y
    for box in drawing.boxes:
        whole = box._replace(x=0, y=0, width=drawing.width, height=drawing.height)
        outer = boxes.get(box.entry.parent.id, whole)
        assert holds(outer, box.x, box.y) and holds(outer, box.x + box.width, box.y + box.height)

    box_of = {t: box.entry.id for box in drawing.boxes for t in box.entry.task_ids}
    wanted = {(box_of[before], box_of[t.task_id]) for t in dag.tasks for before in t.upstream}
    assert {(edge.source, edge.target) for edge in drawing.edges} == {
        (source, target) for source, target in wanted if source != target
    }
    for edge in drawing.edges:
        source, target = boxes[edge.source], boxes[edge.target]
        start, *_, end = points(edge)
        assert start == pytest.approx(
            (source.x + source.width, source.y + source.height / 2), abs=1
        )
        assert end == pytest.approx((target.x, target.y + target.height / 2), abs=1)


@pytest.mark.parametrize("seed", range(10))
def test_edges_run_rightwards_and_around_the_boxes_between(seed):
    drawing = draw(random_spec(random.Random(seed), groups=0), OPEN)
    for edge in drawing.edges:
        corners = points(edge)
        assert corners == sorted(corners, key=lambda point: point[0])
        others = [box for box in drawing.boxes if box.entry.id not in (edge.source, edge.target)]
        assert not any(holds(box, *corner) for box in others for corner in corners)


def test_chains_that_were_declared_crosswise_are_drawn_level():
    drawing = draw(spec({"a": [], "b": [], "after_b": ["b"], "after_a": ["a"]}), OPEN)
    top = {box.entry.id: box.y for box in drawing.boxes}
    assert (top["a"], top["b"]) == (top["after_a"], top["after_b"])


def test_too_many_edges_are_thinned_and_counted():
    firsts = [f"first_{n}" for n in range(MAX_EDGES // 50 + 1)]
    drawing = draw(spec(dict.fromkeys(firsts, ()) | {f"then_{n}": firsts for n in range(50)}), OPEN)
    assert (len(drawing.edges), drawing.edges_left_out) == (50, 50 * len(firsts) - 50)


def test_a_dag_without_tasks_draws_nothing():
    assert draw(spec({}), OPEN).boxes == []


def test_a_long_chain_runs_downwards_inside_its_group_so_that_it_fits():
    chain = {f"t{n}": [f"t{n - 1}"] if n else [] for n in range(10)}
    drawing = draw_to_fit(spec(chain, {"t3": "g", "t4": "g"}, {"g": None}), OPEN, None)
    boxes = {box.entry.id: box for box in drawing.boxes}
    assert drawing.is_downward and drawing.width <= READABLE_WIDTH
    assert all(boxes[f"t{n}"].y + boxes[f"t{n}"].height < boxes[f"t{n + 1}"].y for n in range(9))
    assert holds(boxes["g"], boxes["t4"].x + boxes["t4"].width, boxes["t4"].y + boxes["t4"].height)


def test_an_edges_label_has_room_between_its_boxes():
    labelled = spec({"a": [], "b": ["a"]}, {"b": "g"}, {"g": None})
    drawing = draw(replace(labelled, edge_labels=(EdgeLabel("a", "g", "when it is empty"),)), OPEN)
    (label,), (source, group, _) = drawing.labels, drawing.boxes
    assert source.x + source.width + 50 < label.x < group.x - 50


def test_long_ids_stay_apart_wherever_they_differ():
    names = [f"{'start_' * 4}{n}{'_end' * 6}" for n in range(30)]
    assert len({box.label for box in draw(spec(dict.fromkeys(names, ())), OPEN).boxes}) == 30
