from datetime import timedelta

import pytest

from tests.support.core import task
from tests.support.stepped import SteppedScheduler
from turbofan.core.outcomes import AwaitsInput
from turbofan.errors import Conflict, Forbidden, Invalid
from turbofan.protocol import work
from turbofan.protocol.commands import GetPools, MarkRun, PoolSettings, PutPools, TriggerRun
from turbofan.protocol.messages import Author
from turbofan.protocol.questions import AnswerQuestion
from turbofan.store.access.audit import ENTRIES
from turbofan.store.queries.instances import INSTANCES

KEY = work.InstanceKey("dag", "run", "ask")
COUNT = {"value": 1, "description": None, "schema": {"type": "integer"}}
PARAMS = {"count": COUNT, "word": "plain"}


class Asking:
    """A task that has stored its question, and whose process is still there."""

    def __init__(self, stepped, **fields):
        self.stepped = stepped
        stepped.call(PutPools((PoolSettings("one", 1, include_deferred=True),)))
        stepped.serve(task("ask", pool="one"))
        stepped.call(TriggerRun("dag", "run"))
        self.attempt, _ = self.start()
        question = {"subject": "Go?", "options": ["Yes", "No"], "params": PARAMS, **fields}
        self.request = work.Request(self.attempt, {"type": "CreateHITLDetailPayload", **question})
        stepped.call(self.request)

    def start(self):
        self.stepped.settle()
        *_, attempt = self.stepped.attempts
        return attempt, self.stepped.call(work.Claim(attempt))

    def wait(self, timeout_s=None):
        self.stepped.attempts.clear()
        self.stepped.call(work.Finish(self.attempt, AwaitsInput("go_on", None, timeout_s)))
        self.stepped.call(work.Gone(self.attempt))
        return self

    def answer(self, *options, user="ada", **given):
        self.stepped.call(AnswerQuestion(KEY, options, given, author=Author(user, "ui")))

    def event(self):
        return self.start()[1].context["next_kwargs"]["event"]


@pytest.fixture
def stepped(database, monkeypatch):
    return SteppedScheduler(database, monkeypatch)


def test_a_waiting_task_holds_no_slot_and_outlives_a_restart(stepped):
    asking = Asking(stepped).wait()
    stepped.restart()
    stepped.settle()
    assert [each.state for each in stepped.fetch(INSTANCES)] == ["awaiting_input"]
    assert {pool.occupied_slots for pool in stepped.call(GetPools())} == {0}
    asking.answer("No", count=3)
    stepped.restart()
    event = asking.event()
    assert (event["chosen_options"], event["timedout"]) == (["No"], False)
    assert event["params_input"] == {"count": 3, "word": "plain"}


def test_the_first_answer_wins_and_is_audited(stepped):
    asking = Asking(stepped).wait()
    asking.answer("Yes")
    with pytest.raises(Conflict, match="by 'ada': Yes"):
        asking.answer("No", user="bob")
    (entry,) = stepped.fetch(ENTRIES)
    assert (entry.event, entry.owner, entry.task_id) == ("answer_question", "ada", "ask")
    assert entry.details == {"chosen_options": ["Yes"]}


def test_an_answer_that_comes_before_the_task_waits_is_kept(stepped):
    asking = Asking(stepped)
    asking.answer("Yes")
    stepped.call(asking.request)
    assert asking.wait().event()["chosen_options"] == ["Yes"]


@pytest.mark.parametrize(
    ("options", "given", "said"),
    [
        (["Maybe"], {}, "not one of the options"),
        (["Yes", "No"], {}, "Choose one of"),
        ([], {}, "Choose one of"),
        (["Yes"], {"count": "many"}, "Param 'count' is invalid"),
        (["Yes"], {"size": 1}, "no param 'size'"),
        (["Yes"], {"word": [{"__classname__": "x"}]}, "reserved"),
    ],
)
def test_a_wrong_answer_is_refused_and_a_right_one_can_follow(stepped, options, given, said):
    asking = Asking(stepped).wait()
    with pytest.raises(Invalid, match=said):
        asking.answer(*options, **given)
    asking.answer("Yes")
    assert asking.event()["responded_by_user"] == {"id": "ada", "name": "ada"}


def test_only_an_assigned_user_may_answer(stepped):
    asking = Asking(stepped, assigned_users=[{"id": "7", "name": "bob"}]).wait()
    with pytest.raises(Forbidden, match="assigned to bob"):
        asking.answer("Yes")
    asking.answer("Yes", user="bob")


@pytest.mark.parametrize("defaults", [["No"], None])
def test_a_timeout_takes_the_defaults_or_else_is_an_error(stepped, defaults):
    asking = Asking(stepped, defaults=defaults).wait(timeout_s=60)
    stepped.now += timedelta(seconds=59)
    stepped.restart()
    stepped.settle()
    assert not stepped.attempts
    stepped.now += timedelta(seconds=1)
    event = asking.event()
    if defaults:
        assert (event["chosen_options"], event["timedout"]) == (["No"], True)
        assert event["params_input"] == {"count": 1, "word": "plain"}
    else:
        assert event["error_type"] == "timeout"
    with pytest.raises(Conflict):
        asking.answer("Yes")


def test_a_cancelled_run_takes_no_answer(stepped):
    asking = Asking(stepped).wait()
    stepped.call(MarkRun("dag", "run", "failed"))
    with pytest.raises(Conflict, match="no longer waits"):
        asking.answer("Yes")
