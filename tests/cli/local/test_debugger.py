import os
import pty
import subprocess
from contextlib import suppress

from tests.support.product import COMMAND

DAG = """
    import pdb
    from airflow.sdk import DAG, task

    with DAG("bugs"):
        @task
        def look(n):
            breakpoint() if n == 20 else pdb.set_trace()
            return n

        @task
        def fail(numbers):
            divisor = len(numbers) - 2
            return 1 / divisor

        fail(look.expand(n=[20, 30]))
"""
ONE_STOP = DAG.replace("fail(look.expand(n=[20, 30]))", "look(20)")


def test_tasks_take_turns_at_the_prompt_and_a_failure_opens_one(product):
    file = product.write("bugs.py", DAG)
    typed = "p n + 1000\nc\np n + 1000\nc\np f'divisor is {divisor}'\nc\n"
    done = product.cli("dags", "test", "bugs", "-f", file, "--post-mortem", input=typed)
    assert done.returncode == 1, done.stderr
    for shown in ("Debugging bugs.look[0]", "1020", "1030", "ZeroDivisionError", "divisor is 0"):
        assert shown in done.stderr


def run_in_a_terminal(product, file, typed):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([COMMAND, "run", file], env=product.env, **streams) as process:
        os.close(theirs)
        os.write(ours, typed)
        shown = b""
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    return process.returncode, shown


def test_run_lends_its_terminal_and_says_so_when_it_has_none(product):
    file = product.write("bugs.py", ONE_STOP)
    assert "The debugger has no terminal here" in product.cli("run", file).stdout

    code, shown = run_in_a_terminal(product, file, b"p n + 1000\nc\n")
    assert code == 0 and b"(Pdb) 1020" in shown, shown


def test_ctrl_d_at_the_prompt_quits_the_debugger(product):
    code, shown = run_in_a_terminal(product, product.write("bugs.py", ONE_STOP), b"\x04")
    assert code == 1 and b"BdbQuit" in shown and b"no terminal" not in shown, shown
