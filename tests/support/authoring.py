"""Loads DAG files in forks of one process, so that Airflow is imported once and never here."""

import os
import pickle
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

from turbofan.core.spec import DagSource

HEADER = (
    "from datetime import datetime, timedelta, timezone; import pendulum; "
    "from airflow.sdk import DAG, Asset, Param, TaskGroup, dag, task, task_group; "
    "from airflow.providers.standard.operators.empty import EmptyOperator as Empty; "
    "from airflow.providers.standard.operators.bash import BashOperator"
)
"""One line, so that a file's first line of its own is line 2."""


class Forks:
    """A process with Airflow imported and patched."""

    def __init__(self, home, env=None):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "TURBO"))}
        own = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
        self.home = home
        self._process = subprocess.Popen(
            [sys.executable, "-W", "ignore", __file__],
            env=inherited | own | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def evaluate(self, code, env=None, **names):
        """Run code in a new fork, and return its variable `result`."""
        pickle.dump((textwrap.dedent(code), env or {}, names), self._process.stdin)
        self._process.stdin.flush()
        error, result = pickle.load(self._process.stdout)
        assert error is None, error
        return result


class Parser:
    """A DAG folder."""

    def __init__(self, forks, folder):
        self.forks = forks
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def parse_file(self, name, env=None, version=None, before=""):
        code = """
            from turbofan.bridge.parse.describe import describe, load_file
            result = describe(load_file(root / source.file, root, "test"), source)
        """
        code = textwrap.dedent(before) + "\n" + textwrap.dedent(code)
        source = DagSource("test", name, version)
        return self.forks.evaluate(code, env, root=self.folder, source=source)

    def parse(self, code, **options):
        self.write("dag.py", HEADER + textwrap.dedent(code))
        return self.parse_file("dag.py", **options)

    def dags(self, code, **options):
        parsed = self.parse(code, **options)
        assert not parsed.problems, parsed.problems
        return {dag.dag_id: dag for dag in parsed.dags}

    def dag(self, code, **options):
        (dag,) = self.dags(code, **options).values()
        return dag

    def tasks(self, code, **options):
        return {task.task_id: task for task in self.dag(code, **options).tasks}

    def problem(self, code, **options):
        parsed = self.parse(code, **options)
        assert not parsed.dags
        (problem,) = parsed.problems
        return problem


def _serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path.remove(str(Path(__file__).parent))
    import airflow.providers.standard.operators.bash
    import airflow.providers.standard.operators.python  # noqa: F401
    from airflow.sdk.execution_time.supervisor import block_orm_access

    from turbofan.bridge import patches

    patches.apply()
    block_orm_access()
    while sys.stdin.buffer.peek(1):
        code, env, names = pickle.load(sys.stdin.buffer)
        if child := os.fork():
            if status := os.waitpid(child, 0)[1]:
                pickle.dump((f"the fork ended with status {status}", None), replies)
                replies.flush()
            continue
        try:
            os.environ.update(env)
            exec(code, names)
            reply = pickle.dumps((None, names["result"]))
        except BaseException:
            reply = pickle.dumps((traceback.format_exc(), None))
        replies.write(reply)
        replies.flush()
        os._exit(0)


if __name__ == "__main__":
    _serve()
