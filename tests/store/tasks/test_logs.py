import pytest

from turbofan import clock
from turbofan.protocol.logs import AppendLog
from turbofan.protocol.work import InstanceKey
from turbofan.store.tables.runs import runs
from turbofan.store.tasks import logs

KEY = InstanceKey("dag", "run", "task")


def create_run(database):
    names = {"dag_id": "dag", "run_id": "run", "run_type": "manual", "state": "running"}
    rest = {"cause": "", "run_after": clock.now(), "clear_number": 0, "conf": {}, "revision": 0}
    with database.write() as connection:
        connection.execute(runs.insert().values(names | rest | {"updated_at": clock.now()}))


def append(database, *chunks):
    with database.write() as connection:
        for chunk in chunks:
            logs.append(connection, chunk)


@pytest.fixture
def file_of(database):
    create_run(database)
    return lambda try_number=1: logs.log_file(database, "dag", "run", "task", -1, try_number)


def test_the_local_copy_grows_with_the_log_and_a_repeated_chunk_is_dropped(database, file_of):
    first, second = AppendLog.of(KEY, 1, b"one\n"), AppendLog.of(KEY, 1, b"two\n")
    append(database, first, AppendLog.of(KEY, 2, b"another try\n"))
    assert file_of().read_bytes() == b"one\n"
    append(database, first, second, second)
    assert file_of().read_bytes() == b"one\ntwo\n"
    assert file_of(2).read_bytes() == b"another try\n"


def test_a_copy_that_was_cut_short_is_completed(database, file_of):
    append(database, AppendLog.of(KEY, 1, b"one\n"), AppendLog.of(KEY, 1, b"two\n"))
    file_of().write_bytes(b"one\ntw")
    assert file_of().read_bytes() == b"one\ntwo\n"


def test_a_run_made_again_does_not_show_the_log_of_the_deleted_one(database, file_of):
    append(database, AppendLog.of(KEY, 1, b"of the first run\n"))
    assert file_of().read_bytes()
    with database.write() as connection:
        connection.execute(runs.delete())
    append(database, AppendLog.of(KEY, 1, b"late\n"))
    create_run(database)
    assert not file_of().exists()
    append(database, AppendLog.of(KEY, 1, b"new\n"))
    assert file_of().read_bytes() == b"new\n"
