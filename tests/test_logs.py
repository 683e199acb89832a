import json
import re

import pytest
from structlog.tracebacks import ExceptionDictTransformer

from turbofan import logs
from turbofan.logs import LogFilter, read_after, read_before

FRAME = re.compile(r"[ |]*(Traceback|File)")


@pytest.fixture
def log(tmp_path):
    def write(*events, tail=b""):
        lines = (json.dumps(e if isinstance(e, dict) else {"event": e}) + "\n" for e in events)
        path = tmp_path / "attempt=1.log"
        path.write_bytes("".join(lines).encode() + tail)
        return path

    return write


def events(piece):
    return [line.event for line in piece.lines]


@pytest.mark.parametrize("scan_bytes", [45, 64, 100, 10_000])
@pytest.mark.parametrize("limit", [1, 3, 1000])
def test_pieces_in_either_direction_give_each_line_once(log, monkeypatch, scan_bytes, limit):
    monkeypatch.setattr(logs, "SCAN_BYTES", scan_bytes)
    written = [f"{n}{'é' * (n % 4)}" for n in range(40)]
    path = log(*written)

    piece = read_after(path, 0, limit)
    forwards = events(piece)
    while piece.has_more:
        piece = read_after(path, piece.end, limit)
        forwards += events(piece)
    piece = read_before(path, None, limit)
    backwards = events(piece)
    while piece.has_more:
        piece = read_before(path, piece.start, limit)
        backwards = events(piece) + backwards

    assert forwards == backwards == written


def test_a_line_longer_than_a_scan_is_read_whole(log, monkeypatch):
    monkeypatch.setattr(logs, "SCAN_BYTES", 50)
    path = log("first", "x" * 500, tail=b'{"event": "' + b"y" * 500)

    last = read_before(path, limit=1)

    assert events(last) == ["x" * 500]
    assert events(read_before(path, last.start)) == ["first"]
    assert events(read_after(path, last.start)) == ["x" * 500]


def test_a_search_that_finds_nothing_soon_says_where_to_go_on(log, monkeypatch):
    monkeypatch.setattr(logs, "SCAN_BYTES", 100)
    path = log(*["hay"] * 100, "needle")

    piece = read_after(path, wanted=LogFilter(text="needle"))

    assert (piece.lines, piece.has_more) == ([], True)
    assert 100 <= piece.end < 200


def test_a_line_that_is_being_written_is_left_for_the_next_read(log):
    path = log("whole", tail=b'{"event": "ha')
    first = read_after(path)
    assert events(first) == events(read_before(path)) == ["whole"]

    with path.open("a") as file:
        file.write('lf"}\nnot JSON\n')

    assert events(read_after(path, first.end)) == ["half", "not JSON"]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (LogFilter(min_level="warning"), ["Straße", "failed"]),
        (LogFilter(text="STRASSE"), ["Straße"]),
        (LogFilter(text="load"), ["failed"]),
        (LogFilter(item=0), ["fetched"]),
    ],
)
def test_lines_are_filtered(log, wanted, expected):
    path = log(
        {"event": "fetched", "level": "info", "item": 0, "task_id": "load"},
        {"event": "Straße", "level": "warning", "task_id": "load"},
        {"event": "failed", "level": "error", "item": 1, "error_detail": ["cannot load"]},
    )

    assert events(read_after(path, wanted=wanted)) == expected
    assert events(read_before(path, wanted=wanted)) == expected


def test_a_log_that_does_not_exist_yet_is_empty(tmp_path):
    assert read_after(tmp_path / "none").lines == read_before(tmp_path / "none").lines == []


def test_the_last_lines_that_match_are_found_beyond_one_scan(log, monkeypatch):
    monkeypatch.setattr(logs, "SCAN_BYTES", 64)
    path = log(*(f"{'filler' if n % 10 else 'needle'} {n}" for n in range(40)))
    piece = logs.read_tail(path, 2, LogFilter(text="needle"))
    assert (events(piece), piece.end) == (["needle 20", "needle 30"], path.stat().st_size)


def test_a_traceback_has_its_cause_its_notes_and_the_members_of_a_group(log):
    member = OSError("the disk is full")
    member.add_note("while writing part 2")
    group = ExceptionGroup("the upload failed", [member])
    with pytest.raises(KeyError) as cause:
        raise KeyError("bucket")
    group.__cause__ = cause.value
    detail = ExceptionDictTransformer()((ExceptionGroup, group, None))
    logged, own = read_after(log({"error_detail": detail}, {"error_detail": ["mine"]})).lines

    assert [line for line in logged.traceback.splitlines() if line and not FRAME.match(line)] == [
        "KeyError: 'bucket'",
        "which led to",
        "ExceptionGroup: the upload failed (1 sub-exception)",
        "  | OSError: the disk is full",
        "  | while writing part 2",
    ]
    assert own.traceback == "['mine']"
