import gc
import random
from contextlib import suppress

import psutil
import pytest

from tests.support.waiting import wait_for
from tests.support.worker import Bench, Run, is_dead
from turbofan.core.outcomes import Succeeded
from turbofan.protocol.work import Kill
from turbofan.worker.attempts.runner import AttemptRunner

TASK = '\nwith DAG("d"): task(task_id="t")(lambda: os.system("setsid sleep 600 &"))()'


@pytest.mark.slow
def test_random_kills_wedge_no_attempt_and_leak_nothing(tmp_path, caplog):
    chance = random.Random(1)
    with Bench(tmp_path, {"TURBOFAN_MAX_IDLE_HOSTS": "0"}) as bench:
        runs = [bench.dag(top + TASK) for top in ("", "time.sleep(0.02)", "os.system('true')")]
        bench.do(runs[0])
        wait_for(lambda: [len(bench.processes()), len(bench.processes("host"))] == [1, 1])
        descriptors = psutil.Process().num_fds()
        for _ in range(40):
            runs = [Run(run.source) if chance.random() < 0.3 else run for run in runs]
            batch = [
                bench.start(chance.choice(runs), reuse=chance.random() < 0.5) for _ in range(6)
            ]
            batch[0].wait()
            bench.order(Kill(chance.choice(batch).id, "by chance"))
            victims = bench.processes() * 4 + [psutil.Process(bench.zygote_pid)]
            victim = chance.choice(victims)
            with suppress(psutil.NoSuchProcess):
                victim.kill()
            for attempt in batch:
                attempt.wait()

        # A zygote can take longer to die than a task takes to start, and would take it along.
        wait_for(lambda: is_dead(victim.pid))
        for attempt in map(bench.do, runs):
            assert attempt.outcome == Succeeded(), attempt.text
        wait_for(lambda: len(psutil.Process(bench.zygote_pid).children(recursive=True)) == 1)
        wait_for(lambda: psutil.Process().num_fds() <= descriptors)
        gc.collect()
        assert not [each for each in gc.get_objects() if isinstance(each, AttemptRunner)]
        marked = [p.info["environ"] or {} for p in psutil.process_iter(["environ"])]
        assert bench.info.id not in [environ.get("TURBOFAN_WORKER_ID") for environ in marked]
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
