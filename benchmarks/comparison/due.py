"""Many DAGs, each in a file of its own, whose schedules name the same moment."""

import math
import time
from datetime import UTC, datetime

from tests.support import replay

# The sixth field of the schedule is the second, which spares the wait for a full minute.
DAG_FILE = """\
from datetime import UTC, datetime

from airflow.sdk import DAG, task

with DAG(
    "{dag_id}",
    schedule="{due.minute} {due.hour} * * * {due.second}",
    start_date=datetime.fromtimestamp({timestamp}, UTC),
    catchup=True,
    is_paused_upon_creation=False,
):

    @task
    def sign():
        with open({journal!r}, "a") as journal:
            journal.write("{dag_id}\\n")

    sign()
"""


def write_dags(folder, count, timestamp, journal):
    due = datetime.fromtimestamp(timestamp, UTC)
    dag_ids = [f"due{timestamp}x{number}" for number in range(count)]
    journal.write_text("")
    for dag_id in dag_ids:
        draft = folder / "draft"
        draft.write_text(
            DAG_FILE.format(dag_id=dag_id, due=due, timestamp=timestamp, journal=str(journal))
        )
        draft.replace(folder / f"{dag_id}.py")
    return dag_ids


def seconds_to_last_end(engine, count):
    """If the engine had not read every file by the due time, tries again with more time."""
    ahead_s = engine.seconds_to_notice_files + count * engine.seconds_to_read_a_file
    while True:
        written = time.time()
        due = math.ceil(written + ahead_s)
        journal = engine.folder / "journal"
        dag_ids = write_dags(engine.dags, count, due, journal)
        _wait_until_read(engine.api, f"due{due}x", count)
        read = time.time()
        ended = _last_end(engine.api, dag_ids, journal, due)
        if read < due:
            return ended - due
        print(f"  reading {count} files took {read - written:.0f} s of {ahead_s:.0f}: once more")
        ahead_s = engine.seconds_to_notice_files + 1.5 * (read - written)


def _wait_until_read(api, prefix, count):
    def served():
        return replay.call(api, "GET", "/dags", dag_id_pattern=prefix, limit=1)["total_entries"]

    replay.poll(lambda: served() == count, 600, f"{count} DAGs to be read")


def _last_end(api, dag_ids, journal, due):
    def runs():
        since = datetime.fromtimestamp(due, UTC).isoformat()
        return replay.items(api, "/dags/~/dagRuns", "dag_runs", run_after_gte=since, order_by="id")

    def ended_runs():
        found = runs()
        assert not any(run["state"] == "failed" for run in found), "a run failed"
        return len(found) == len(dag_ids) and all(run["end_date"] for run in found) and found

    # Asking would take time from the engine, so wait for the journal while that still grows.
    signed, quiet_since = 0, max(due, time.time())
    while signed < len(dag_ids) and time.time() < quiet_since + 30:
        time.sleep(0.1)
        if (lines := len(journal.read_text().split())) > signed:
            signed, quiet_since = lines, time.time()
    ended = replay.poll(ended_runs, 120, "the runs to end")
    assert sorted(journal.read_text().split()) == sorted(dag_ids)
    return max(datetime.fromisoformat(run["end_date"]).timestamp() for run in ended)
