"""Imports inside a task are made ahead of it only where that changes nothing."""

import textwrap
import uuid

import pytest

from tests.support.waiting import wait_for
from tests.support.worker import Bench, Run
from turbofan.core.outcomes import Failed

PACKAGE = """
import os, string, time
time.sleep(0.06)
loaded = time.time_ns()
mode = os.environ.get("MODE", "plain")
letter = string.ascii_lowercase[0]
try:
    import optional_driver
except ImportError:
    optional_driver = None
"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imports")
    (packages := folder / "site-packages").mkdir()
    sources = {
        "slow": PACKAGE,
        "other": PACKAGE,
        "client": "def connect():\n    import slow\n    return slow.loaded",
        "native": PACKAGE + "import numpy.random",
        "nosy": PACKAGE + "task = os.environ.get('AIRFLOW_CTX_DAG_RUN_ID')",
        "versioned": PACKAGE + "import numpy, importlib.metadata as m\nm.version('numpy')",
        "configured": PACKAGE + f"setting = open('{folder}/rc').read()",
    }
    for name, source in sources.items():
        (packages / f"{name}.py").write_text(source)
    with Bench(
        folder, {"PYTHONPATH": str(packages), "TURBOFAN_PRELOAD": ",".join(sources)}
    ) as made:
        yield made


def dag(bench, body, top="", tasks=("t",), arguments=""):
    """The function can ask `mode()` for a value that the test sets."""
    return bench.dag(
        "from airflow.sdk import Variable\n"
        "def mode(): return Variable.get('mode', '')\n"
        f"{textwrap.dedent(top)}\ndef work():\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        f"with DAG('d'):\n    for id in {tasks}: task(work, task_id=id, {arguments})()\n"
        "    task(lambda: 'slow' in sys.modules, task_id='plain')()"
    ).source


def attempts(bench, source, *modes):
    """Each in a run of its own."""
    for mode in modes:
        bench.variables["mode"] = mode
        yield bench.do(Run(source))


def values(bench, source, *modes):
    return [attempt.value for attempt in attempts(bench, source, *modes)]


def test_a_package_is_imported_once_for_all_later_runs_and_hidden_until_asked_for(bench):
    body = "before = 'slow' in sys.modules\nimport slow\nreturn [before, slow.loaded]"
    source = dag(bench, body)
    first, second, third = attempts(bench, source, "", "", "")

    assert first.value[0] is third.value[0] is False
    assert first.value[1] != second.value[1] == third.value[1]
    assert first.log[0]["import_ms"] == first.startup.import_ms >= 60
    assert any(line.startswith("import slow: ") for line in first.startup.slowest)
    assert third.startup.import_ms == 0
    assert bench.do(Run(source), "plain").value is False


def test_an_attempt_that_ends_before_its_imports_does_not_cost_the_next_one_its_seed(bench):
    source = dag(bench, "if mode(): return 0\nimport slow\nreturn slow.loaded")
    _, second, _, fourth = values(bench, source, "", "", "nothing to do", "")

    assert second == fourth


def test_tasks_with_the_same_code_learn_from_the_first(bench):
    run = Run(dag(bench, "import slow\nreturn slow.loaded", tasks=("a", "b", "c")))
    first, second, third = (bench.do(run, id).value for id in "abc")

    assert first != second == third


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("import client", "return client.connect()"),
        ("", "import team_helper\nreturn team_helper.slow.loaded"),
        ("", "os.environ.get('A'), os.environ['PATH']\nimport slow\nreturn slow.loaded"),
        ("", "import slow\nos.environ['A'] = 'b'\nslow.option = 1\nreturn slow.loaded"),
        ("", "import slow, sets_option\nreturn slow.loaded"),
        ("", "a = Path(); a.eval if mode() == 'x' else 0\nimport slow\nreturn slow.loaded"),
        ("", "import csv, slow\nif not mode(): import other\nreturn slow.loaded"),
        ("", "if not mode(): import other\nimport slow\nreturn slow.loaded"),
    ],
)
def test_it_is_kept_however_the_task_comes_to_import_it(bench, top, body):
    bench.write("team_helper.py", "import slow")
    bench.write("sets_option.py", "import os; os.environ['OPTION'] = 'on'")
    first, second, third = values(bench, dag(bench, body, top), "", "", "another way")

    assert first != second == third


SET = "if mode(): os.environ['MODE'] = mode()"
UNSEEN = "def unseen():\n    " + SET.replace("os.environ", "getattr(os, 'environ')")
CHANGES = {
    "in the task": ("", SET, ""),
    "from data": ("", "os.environ.update({'MODE': mode()} if mode() else {})", ""),
    "in a function": (f"def set_up():\n    {SET}", "set_up()", ""),
    "in a method": (f"class A:\n  def go(self):\n    {SET}\na = A()", "a.go()", ""),
    "in a table": (f"def f():\n    {SET}\nsteps = {{1: f}}", "steps[1]()", ""),
    "in a helper": ("", "import sets_mode", ""),
    "in a helper on a branch": ("", "if mode(): import sets_mode", ""),
    "in a package's module on a branch": ("import team", "if mode(): from team import sets", ""),
    "in a helper that the data names": ("", "__import__('sets_mode' if mode() else 'os')", ""),
    "after an import on a branch": ("", f"if not mode(): import slow\n{SET}", ""),
    "in a callback": (f"def before(_):\n    {SET}", "pass", "on_execute_callback=before"),
    "under another name": ("env = os.environ", SET.replace("os.environ", "env"), ""),
}


@pytest.mark.parametrize(("top", "first", "arguments"), CHANGES.values(), ids=CHANGES)
def test_a_task_whose_code_may_change_the_environment_imports_by_itself(
    bench, top, first, arguments
):
    helper = (
        "import os\nfrom airflow.sdk import Variable\nmode = lambda: Variable.get('mode', '')\n"
    )
    bench.write("sets_mode.py", helper + SET)
    bench.write("team/__init__.py", "")
    bench.write("team/sets.py", helper + SET)
    source = dag(bench, f"{first}\nimport slow\nreturn slow.mode", top, arguments=arguments)
    before, after = attempts(bench, source, "", "fast")

    assert (before.value, after.value) == ("plain", "fast")
    assert "its code may first change what an import does" in before.text
    assert after.startup.import_ms >= 60


@pytest.mark.parametrize(
    ("change", "value"),
    [
        ("sys.path.insert(0, str(Path(__file__).with_name('lib')))", "slow.mode"),
        ("import string; string.ascii_lowercase = [mode()]", "slow.letter"),
        ("sys.modules['optional_driver'] = mode()", "slow.optional_driver"),
    ],
)
def test_other_changes_before_the_import_take_effect_too(bench, change, value):
    bench.write("lib/slow.py", "mode = 'changed'")
    source = dag(bench, f"if mode(): {change}\nimport slow\nreturn {value}")
    before, after = values(bench, source, "", "changed")

    assert before != after == "changed"


def test_a_change_that_the_code_does_not_show_is_seen_at_the_import(bench):
    source = dag(bench, "unseen()\nimport slow\nreturn slow.mode", UNSEEN)

    assert values(bench, source, "", "", "fast", "") == ["plain", "plain", "fast", "plain"]


def test_native_code_that_came_too_early_fails_the_try_and_never_does_so_again(bench):
    body = """
        unseen()
        try:
            import native
        except Exception:
            return "did without"
        import numpy
        return [native.mode, numpy.random.random()]
    """
    source = dag(bench, body, UNSEEN)
    run = Run(source)
    bench.variables["mode"] = ""
    assert len({bench.do(run).value[1] for _ in range(3)}) == 3

    failed, *later = attempts(bench, source, "fast", "fast", "", "", "fast")
    assert isinstance(failed.outcome, Failed)
    assert "This time it has changed $MODE" in failed.text
    assert [attempt.value[0] for attempt in later] == ["fast", "plain", "plain", "fast"]


@pytest.mark.parametrize(("name", "fails"), [("SOME_HOOKS_KEY", False), ("GOTO_NUM_THREADS", True)])
def test_an_unseen_variable_stops_native_code_only_if_that_may_read_it(bench, name, fails):
    source = dag(bench, "unseen()\nimport native\nreturn 1", UNSEEN.replace("MODE", name))
    _, changed = attempts(bench, source, "", "1")

    assert isinstance(changed.outcome, Failed) == fails
    assert f"has changed ${name}" in changed.text


def test_a_dag_file_that_arrives_before_the_import_does_not_fail_the_task(bench):
    arrive = "if mode(): Path(__file__).with_name(mode()).touch()"
    source = dag(bench, f"{arrive}\nimport versioned\nreturn versioned.loaded")
    first, second, third = values(bench, source, "", "", "new_dag.py")

    assert first != second == third


def test_a_file_that_changes_the_environment_keeps_its_effect_on_its_tasks_imports(bench):
    source = dag(bench, "import slow\nreturn slow.mode", SET)
    done = list(attempts(bench, source, "", "", "fast", ""))

    assert [attempt.value for attempt in done] == ["plain", "plain", "fast", "plain"]
    assert "the top level of its file changes the environment" in done[-1].text


def test_a_package_that_asks_which_task_is_running_is_imported_by_each(bench):
    source = dag(bench, "import nosy\nreturn nosy.task")
    runs = [Run(source) for _ in range(3)]
    done = [bench.do(run) for run in runs]

    assert [attempt.value for attempt in done] == [run.id for run in runs]
    assert "since it reads $AIRFLOW_CTX_DAG_RUN_ID" in done[-1].text


def test_a_task_that_writes_a_packages_settings_first_gets_them(bench):
    write = f"Path('{bench.folder}/rc').write_text(mode())"
    source = dag(bench, f"{write}\nimport configured, numpy\nreturn configured.setting")

    assert values(bench, source, *"abcd") == list("abcd")


def test_an_edited_helper_is_read_again_for_what_it_changes(bench):
    helper = f"helper_{uuid.uuid4().hex}"
    bench.write(f"{helper}.py", "")
    source = dag(bench, f"import {helper}\nimport native\nreturn native.mode")
    assert values(bench, source, "", "") == ["plain", "plain"]
    bench.write(f"{helper}.py", "import os; os.environ['MODE'] = 'fast'")

    assert values(bench, source, "") == ["fast"]


def test_threads_that_import_together_all_get_the_package(bench):
    body = """
        def load(_):
            import native
            return native.loaded
        with ThreadPoolExecutor(16) as pool:
            return sorted(set(pool.map(load, range(64))))
    """
    source = dag(bench, body, "from concurrent.futures import ThreadPoolExecutor")
    first, second, third = values(bench, source, "", "", "")

    assert len(first) == len(second) == 1
    assert first != second == third


def test_an_import_after_the_start_up_line_is_added_to_the_trys_figures(bench, tmp_path):
    body = f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.01)\nimport slow"
    attempt = bench.start(Run(dag(bench, body)))
    wait_for(lambda: attempt.log)
    (tmp_path / "go").touch()
    attempt.wait()

    assert attempt.log[0]["import_ms"] == 0
    assert attempt.startup.import_ms >= 60
    assert "The task's imports have taken" in attempt.text


def test_the_seeds_stay_within_their_memory(bench, monkeypatch):
    monkeypatch.setattr(bench.worker._hosts._seeds, "_max_bytes", 1)
    monkeypatch.setattr("turbofan.worker.parses.hosts.IDLE_S", 0)
    for host in list(bench.worker._hosts._idle):
        bench.loop.call_soon_threadsafe(bench.worker._hosts._retire, host)
    values(bench, dag(bench, "import other, client, slow"), "", "")

    wait_for(lambda: len(bench.processes("seed")) == 1)
