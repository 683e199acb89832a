"""The rules for sharing a parse, against the habits of real DAG files."""

import os
import socket
import textwrap

import pytest

from tests.support.waiting import wait_for
from tests.support.worker import Run
from turbofan import clock
from turbofan.worker.parses import seeds


def returning(bench, top, expression="value"):
    """A run whose task returns the expression, and the id of the parse that it used."""
    return bench.dag(
        textwrap.dedent(top)
        + "\nparse = time.time_ns()"
        + f'\nwith DAG("d"):\n    task(task_id="t")(lambda: [{expression}, parse])()'
    )


def assert_shared_until(bench, run, change, before, after, named):
    first, second = bench.do(run), bench.do(run)
    assert first.value == second.value
    assert first.value[0] == before
    assert second.startup.warm

    change()
    third = bench.do(run)
    assert third.value[0] == after
    assert named in third.startup.cold_reason
    assert bench.do(run).value == third.value


def test_each_attempt_has_a_fresh_process(bench):
    run = returning(bench, "seen = []", "[seen.append(1), len(seen), os.getpid()]")
    (first, parse), (second, same_parse) = bench.do(run).value, bench.do(run).value

    assert parse == same_parse
    assert first[1] == second[1] == 1
    assert first[2] != second[2]


def test_the_global_generators_differ_between_tasks_that_share_a_parse(bench):
    top = """
        import random, numpy.random
    """
    run = returning(bench, top, "[random.random(), numpy.random.random()]")
    (first, parse), (second, same_parse) = bench.do(run).value, bench.do(run).value

    assert parse == same_parse
    assert len({*first, *second}) == 4


def test_top_level_draws_differ_between_runs_that_share_their_imports(bench):
    run = returning(bench, "import numpy.random\nvalue = numpy.random.random()")

    assert len({bench.do(Run(run.source)).value[0] for _ in range(3)}) == 3


def test_generators_seeded_by_the_file_stay_repeatable(bench):
    top = """
        import random, numpy
        random.seed(1), numpy.random.seed(2)
        own, numpys = random.Random(3), numpy.random.default_rng(4)
        draws = [random.random, own.random, numpy.random.random, numpys.random]
    """
    run = returning(bench, top, "[draw() for draw in draws]")

    assert bench.do(run).value[0] == bench.do(run).value[0]


def test_no_task_uses_a_parse_from_before_its_run_or_retry(bench):
    run = returning(bench, "value = time.time()")
    first = bench.do(run)
    later_run = Run(run.source)
    of_later_run = bench.do(later_run)
    due = clock.now()
    retry = bench.do(later_run, fresh_after=due)

    assert first.value[0] < later_run.started_at.timestamp() < of_later_run.value[0]
    assert retry.value[0] > due.timestamp()
    assert "before this run or try" in retry.startup.cold_reason
    assert bench.do(run).value == retry.value


def test_tasks_that_start_together_share_one_parse(bench):
    run = returning(bench, "value = time.sleep(0.2)")
    attempts = [bench.start(run) for _ in range(4)]

    assert len({attempt.wait().value[1] for attempt in attempts}) == 1


def test_an_edited_helper_is_seen_even_with_the_same_size_and_time(bench):
    helper = bench.write("edited_helper.py", "value = 1")
    times = helper.stat()

    def edit():
        helper.write_text("value = 2")
        os.utime(helper, ns=(times.st_atime_ns, times.st_mtime_ns))

    run = returning(bench, "from edited_helper import value")
    assert_shared_until(bench, run, edit, 1, 2, "edited_helper.py")


def test_an_edited_dag_file_is_seen(bench):
    run = returning(bench, "value = 'old'")
    file = bench.dags / run.source.file

    def edit():
        file.write_text(file.read_text().replace("old", "new"))

    assert_shared_until(bench, run, edit, "old", "new", file.name)


def test_an_edited_yaml_file_is_seen(bench, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("size: 1")
    run = returning(bench, f"import yaml\nvalue = yaml.safe_load(open('{file}'))['size']")
    assert_shared_until(bench, run, lambda: file.write_text("size: 2"), 1, 2, "config.yaml")


@pytest.mark.parametrize(
    "test",
    [
        "os.path.exists('{0}/flag')",
        "Path('{0}/flag').is_file()",
        "os.access('{0}/flag', os.R_OK)",
        "bool(os.listdir('{0}'))",
        "any(Path('{0}').glob('f*'))",
    ],
)
def test_a_file_that_appears_is_seen(bench, tmp_path, test):
    run = returning(bench, f"value = {test.format(tmp_path)}")
    assert_shared_until(bench, run, (tmp_path / "flag").touch, False, True, str(tmp_path))


@pytest.mark.parametrize(
    ("top", "remove"),
    [
        ("os.makedirs(made, exist_ok=True)", os.rmdir),
        ("Path(made).write_text('key')", os.remove),
        ("Path(made + '.new').touch(); os.replace(made + '.new', made)", os.remove),
    ],
)
def test_what_a_parse_made_is_made_again_once_it_is_gone(bench, tmp_path, top, remove):
    made = tmp_path / "made"
    run = returning(bench, f"made = '{made}'\n{top}", "os.path.exists(made)")
    assert bench.do(run).value[0]
    remove(made)
    assert bench.do(run).value[0]


@pytest.mark.parametrize("follow", ["os.path.realpath", "os.readlink"])
def test_a_link_that_leads_to_another_folder_is_seen(bench, tmp_path, follow):
    link = tmp_path / "latest"

    def point_at(name):
        (tmp_path / name).mkdir()
        link.unlink(missing_ok=True)
        link.symlink_to(name)

    point_at("v1")
    run = returning(bench, f"value = os.path.basename({follow}('{link}'))")
    assert_shared_until(bench, run, lambda: point_at("v2"), "v1", "v2", "latest")


def test_an_optional_module_that_appears_is_seen(bench):
    top = "try:\n    from local_overrides import value\nexcept ImportError:\n    value = 0"

    def add():
        bench.write("local_overrides.py", "value = 1")

    assert_shared_until(bench, returning(bench, top), add, 0, 1, "local_overrides.py")


def test_unrelated_files_beside_the_dag_do_not_end_the_sharing(bench):
    bench.write("steady_helper.py", "value = 1")
    run = returning(bench, "from steady_helper import value\nhere = Path(__file__).resolve()")
    first = bench.do(run)
    bench.write("another_dag.py", "")
    bench.write("output.csv", "")

    assert bench.do(run).value == first.value


@pytest.mark.parametrize("before", ["set", "default"])
def test_a_changed_variable_is_seen(bench, before):
    name = f"mode_{before}"
    if before == "set":
        bench.variables[name] = "set"
    top = f"from airflow.sdk import Variable\nvalue = Variable.get('{name}', default='default')"

    def change():
        bench.variables[name] = "changed"

    assert_shared_until(bench, returning(bench, top), change, before, "changed", name)


def test_a_changed_connection_is_seen(bench):
    bench.connections["api"] = {"host": "old"}
    run = returning(bench, "from airflow.sdk import Connection\nvalue = Connection.get('api').host")

    def change():
        bench.connections["api"] = {"host": "new"}

    assert_shared_until(bench, run, change, "old", "new", "Connection 'api'")


@pytest.mark.parametrize(
    ("top", "reason"),
    [
        ("import sqlite3; db = sqlite3.connect('{tmp}/db')", "SQLite"),
        ("import socket; socket.create_connection(('127.0.0.1', {port})).close()", "network"),
        ("import subprocess; subprocess.run(['true'])", "subprocess"),
        ("os.system('true')", "subprocess"),
        ("from airflow.sdk import get_parsing_context as get; get()", "get_parsing_context"),
        ("import threading; threading.Timer(600, print).start()", "a thread"),
        ("import socket; server = socket.create_server(('127.0.0.1', 0))", "network"),
        ("log = open('{tmp}/log', 'a')", "changes a file"),
        ("source = open(__file__)", "an open file"),
        ("import uuid; name = uuid.uuid4()", "chance"),
        ("import random; number = random.random()", "chance"),
        ("from lxml import etree; etree.fromstring('<a/>')", "native code of lxml"),
        ("from airflow.sdk import Variable; Variable.set('key', 'value')", "sets or deletes"),
        ("sys.audit('unheard.of')", "calls unheard.of"),
        ("import tempfile; work = tempfile.mkdtemp(dir='{tmp}')", "changes a file"),
        (
            "import contextlib, psycopg2\n"
            "with contextlib.suppress(psycopg2.Error): psycopg2.connect(host='{tmp}')",
            "psycopg2",
        ),
    ],
)
def test_a_parse_that_cannot_be_checked_or_forked_serves_one_task(bench, tmp_path, top, reason):
    with socket.create_server(("127.0.0.1", 0)) as server:
        top = "from _thread import get_native_id as me; " + top.format(
            tmp=tmp_path, port=server.getsockname()[1]
        )
        run = returning(bench, f"{top}\nparser = me()", "parser == me()")
        bench.parse(run)
        attempts = [each.wait() for each in [bench.start(run), bench.start(run)]]

    assert [attempt.value[0] for attempt in attempts] == [True, True]
    assert attempts[0].value != attempts[1].value
    for attempt in attempts:
        assert reason in attempt.log[0]["cold_reason"]
        assert f"({run.source.file}:{4 + top.count(chr(10))})" in attempt.log[0]["cold_reason"]


def test_the_parsing_context_names_the_task(bench):
    top = "from airflow.sdk import get_parsing_context\nvalue = list(get_parsing_context())"

    assert bench.do(returning(bench, top)).value[0] == ["d", "t"]


def test_what_is_closed_or_joined_again_does_not_count(bench):
    top = """
        from concurrent.futures import ThreadPoolExecutor
        with open(__file__), ThreadPoolExecutor() as pool:
            value = pool.submit(int).result()
    """
    run = returning(bench, top)

    assert bench.do(run).value == bench.do(run).value


def test_a_public_import_counts_only_if_it_makes_a_fork_unsafe(bench):
    packages = bench.folder / "site-packages"
    (packages / "probes.py").write_text("import os; os.system('true'); own = open(__file__)")
    (packages / "polls.py").write_text("import threading; threading.Timer(600, print).start()")
    probing, polling = returning(bench, "import probes", "0"), returning(bench, "import polls", "0")

    assert bench.do(probing).value == bench.do(probing).value
    assert "a thread" in bench.do(polling).startup.cold_reason


def test_each_attempt_inherits_the_masks_of_its_parse(bench):
    bench.connections["top"] = {"password": "served-to-the-parse"}
    top = """
        from airflow.sdk import Connection
        from airflow.sdk.log import mask_secret
        secrets = [Connection.get("top").password, "masked-by-the-parse"]
        mask_secret(secrets[1])
    """
    run = returning(bench, top, "print('they are', *secrets)")
    bench.do(run)
    second = bench.do(run)

    assert second.startup.warm
    assert "they are *** ***" in second.text


def test_a_heavy_package_stays_loaded_from_run_to_run_for_its_own_files_only(bench, monkeypatch):
    heavy = "import os, time; time.sleep(0.2); loaded = os.urandom(8).hex()"
    (bench.folder / "site-packages" / "heavy.py").write_text(heavy)
    run = returning(bench, "import heavy", "heavy.loaded")
    first = bench.do(run)
    (loaded, parse), (same, new_parse) = (bench.do(Run(run.source)).value for _ in range(2))

    assert first.startup.slowest[0].startswith("import heavy: ")
    assert loaded == same
    assert parse != new_parse
    assert bench.do(returning(bench, "value = 'heavy' in sys.modules")).value[0] is False

    monkeypatch.setattr(seeds, "_today", lambda: "tomorrow")
    assert bench.do(Run(run.source)).value[0] != loaded


@pytest.mark.parametrize("source", ["file", "variable", "clock"])
def test_an_installed_package_that_reads_what_changes_is_not_kept(bench, tmp_path, source):
    file = tmp_path / "company.conf"
    reading = {
        "file": f"open('{file}').read()",
        "variable": "airflow.sdk.Variable.get('company')",
        "clock": "datetime.datetime.now().isoformat()",
    }[source]
    (bench.folder / "site-packages" / f"company_{source}.py").write_text(
        "import airflow.sdk, datetime, time; time.sleep(0.05)\n"
        f"try: value = {reading}\nexcept Exception: value = 'default'"
    )
    first, values = returning(bench, f"from company_{source} import value"), set()
    for setting in "abc":
        file.write_text(setting)
        bench.variables["company"] = setting
        values.add(bench.do(Run(first.source)).value[0])

    assert len(values) == 3


def test_a_teams_library_is_imported_for_each_run_on_top_of_a_seed(bench):
    packages = bench.folder / "site-packages"
    (packages / "slow.py").write_text("import time; time.sleep(0.1); loaded = time.time_ns()")
    (packages / "team.py").write_text("import slow, time; loaded = time.time_ns()")
    source = returning(bench, "import team", "[team.slow.loaded, team.loaded]").source
    _, second, third = (bench.do(Run(source)).value[0] for _ in range(3))

    assert second[0] == third[0]
    assert second[1] < third[1]


def test_a_seed_fits_a_file_that_shares_a_late_name_of_the_sdk_with_its_packages(bench):
    late = "from airflow.sdk import AllowedKeyMapper\n"
    code = late + "import time; time.sleep(0.1); loaded = time.time_ns()"
    (bench.folder / "site-packages" / "slow.py").write_text(code)
    source = returning(bench, late + "import slow", "slow.loaded").source
    _, second, third = (bench.do(Run(source)).value[0] for _ in range(3))

    assert second == third


def test_a_task_that_parses_for_itself_still_starts_from_the_seed(bench):
    packages = bench.folder / "site-packages"
    (packages / "slow.py").write_text("import time; time.sleep(0.1); loaded = time.time_ns()")
    run = returning(bench, "import uuid; name = uuid.uuid4()\nimport slow", "slow.loaded")
    _, second, third = (bench.do(run).value for _ in range(3))

    assert second[0] == third[0]
    assert second[1] != third[1]


def test_a_seed_is_dropped_when_a_file_that_its_imports_read_changes(bench, tmp_path):
    (tmp_path / "rc").write_text("old")
    code = f"import time; time.sleep(0.1); value = open('{tmp_path}/rc').read()"
    (bench.folder / "site-packages" / "configured.py").write_text(code)
    source = returning(bench, "from configured import value").source
    assert [bench.do(Run(source)).value[0] for _ in range(2)] == ["old", "old"]
    (tmp_path / "rc").write_text("new")

    assert bench.do(Run(source)).value[0] == "new"


@pytest.mark.parametrize(
    "top",
    [
        "import pendulum; day = pendulum.now('Europe/Zurich').date()",
        "import datetime, zoneinfo; now = datetime.datetime.now(zoneinfo.ZoneInfo('Asia/Tokyo'))",
        "import logging; logging.getLogger(__name__).warning('parsed')",
        "import hashlib, decimal; hashlib.sha256(str(decimal.Decimal(1)).encode())",
        "import lxml.etree, psycopg2, ssl, sqlite3, uuid; uuid.uuid5(uuid.NAMESPACE_DNS, 'x')",
        "import pandas as pd\ndef load(frame: pd.DataFrame): ...",
        "from airflow.providers.http.operators.http import HttpOperator as Http\n"
        "with DAG('other'): Http(task_id='get', endpoint='x')",
        "from airflow.providers.microsoft.azure.operators.wasb_delete_blob import *\n"
        "with DAG('other'): WasbDeleteBlobOperator(task_id='x', container_name='c', blob_name='b')",
    ],
)
def test_ordinary_files_share_their_parse_with_and_without_a_seed(bench, top):
    source = returning(bench, top, "0").source
    for run in (Run(source), Run(source)):
        bench.do(run)
        assert bench.do(run).startup.cold_reason is None


def test_nothing_of_the_watching_stays_in_a_task(bench):
    top = """
        import builtins, importlib, pickle, random, types
        from os import stat, urandom
        class Holder:
            status = os.stat
        def check():
            python_calls = []
            sys.setprofile(lambda frame, event, _: event == "call" and python_calls.append(frame))
            os.stat("."), stat("."), id(0), os.close(os.open(".", os.O_RDONLY)), os.getpid()
            sys.setprofile(None)
            functions = (os.stat, stat, urandom, random._urandom, builtins.__import__)
            importing = (importlib._bootstrap._load_unlocked, importlib._bootstrap._find_spec)
            return [
                not python_calls,
                all(type(each) is types.BuiltinFunctionType for each in functions),
                all("turbofan" not in each.__module__ for each in (*importing, random.Random.seed)),
                Holder().status(".") == pickle.loads(pickle.dumps(Holder.status))("."),
                os.stat in os.supports_dir_fd and sys.gettrace() is None,
            ]
    """
    assert bench.do(returning(bench, top, "check()")).value[0] == [True] * 5


def test_a_package_is_not_loaded_ahead_of_the_settings_that_the_file_gives_it(bench):
    tuned = "import os, time; time.sleep(0.1); mode = os.environ.get('TUNED_MODE')"
    (bench.folder / "site-packages" / "tuned.py").write_text(tuned)
    run = returning(bench, "pass\nimport tuned", "tuned.mode")
    assert [bench.do(Run(run.source)).value[0] for _ in range(2)] == [None, None]
    file = bench.dags / run.source.file
    file.write_text(file.read_text().replace("pass", "os.environ['TUNED_MODE'] = 'fast'"))

    assert [bench.do(Run(run.source)).value[0] for _ in range(3)] == ["fast"] * 3


def test_idle_hosts_are_bounded_however_many_files_run(bench):
    for _ in range(8):
        bench.do(returning(bench, "value = 1"))

    wait_for(lambda: len(bench.processes("host dag_")) == 3)
    wait_for(lambda: len(bench.processes("spare")) == 3)
