"""The scheduler of `turbofan serve` alone in a process, which answers each line with its costs."""

import asyncio
import gc
import json
import os
import sqlite3
import sys
import time
from collections import Counter

import psycopg
import sqlalchemy as sa

from turbofan.cli import COLLECT_EVERY
from turbofan.scheduler.leadership import Candidate
from turbofan.settings import Settings
from turbofan.store.database import Database

counts = Counter(statements=0, commits=0)


class CountingConnection(sqlite3.Connection):
    """Counts the statements that do not pass through SQLAlchemy."""

    def execute(self, *given):
        counts["statements"] += 1
        return super().execute(*given)

    def executemany(self, *given):
        counts["statements"] += 1
        return super().executemany(*given)


class CountingCursor(psycopg.Cursor):
    def execute(self, *given, **options):
        counts["statements"] += 1
        return super().execute(*given, **options)

    def executemany(self, *given, **options):
        counts["statements"] += 1
        return super().executemany(*given, **options)


def count_on(engine):
    def counter(name):
        def add(*_):
            counts[name] += 1

        return add

    sa.event.listen(engine, "commit", counter("commits"))
    driver_options = {"cursor_factory": CountingCursor}
    if engine.name == "sqlite":
        sa.event.listen(engine, "before_cursor_execute", counter("statements"))
        driver_options = {"factory": CountingConnection}
    sa.event.listen(engine, "do_connect", lambda *on: on[3].update(driver_options))
    engine.dispose()


async def main():
    database = Database(Settings.load(os.environ))
    count_on(database.engine)
    scheduling = asyncio.create_task(Candidate(database).run())
    while await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps({"cpu_s": time.process_time(), **counts}), flush=True)
    scheduling.cancel()
    await asyncio.wait([scheduling])


if __name__ == "__main__":
    gc.set_threshold(COLLECT_EVERY)
    asyncio.run(main())
