"""The publisher and the Celery worker on real brokers, without the rest of the product."""

import itertools
import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support.servers import PASSWORD, RabbitMQ, Redis, Sentinel
from tests.support.waiting import free_port, wait_for
from turbofan import clock
from turbofan.core.spec import DagSource
from turbofan.errors import Invalid
from turbofan.executors.broker import Broker
from turbofan.executors.publisher import Publisher
from turbofan.protocol.work import InstanceKey, Start
from turbofan.settings import Settings

OPTION = "AIRFLOW__CELERY_BROKER_TRANSPORT_OPTIONS__"
_numbers = itertools.count()


class Ends(ExitStack):
    """A publisher, and workers in processes of their own."""

    def __init__(self, folder, url, env=None):
        super().__init__()
        self._folder = folder
        self._env = {"TURBOFAN_BROKER_URL": url, "AIRFLOW_HOME": str(folder), **(env or {})}
        self._publisher = self.enter_context(closing(Publisher(Settings.load(self._env))))

    def publish(self, queue):
        now, attempt = clock.now(), f"a{next(_numbers)}"
        key, source = InstanceKey("dag", "run", "task"), DagSource("bundle", "dag.py")
        self._publisher.send(Start(attempt, key, 1, queue, source, now, now, now))
        return attempt

    def taker(self, queues, concurrency):
        taker = Taker(self._folder / str(next(_numbers)), queues, concurrency, self._env)
        return self.enter_context(closing(taker))


class Taker:
    def __init__(self, folder, queues, concurrency, env):
        self.folder = folder
        folder.mkdir()
        (folder / "taken").touch()
        program = [sys.executable, Path(__file__).with_name("taker.py")]
        with (folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                [*program, folder, queues, str(concurrency)], env=os.environ | env, stderr=output
            )

    @property
    def output(self):
        return (self.folder / "output").read_text()

    @property
    def taken(self):
        assert self.process.poll() is None, self.output
        return (self.folder / "taken").read_text().split()

    def finish(self, attempt="all"):
        (self.folder / attempt).touch()

    def close(self):
        self.finish()
        self.process.terminate()
        assert self.process.wait(60) == 0, self.output


@pytest.fixture(scope="module", params=[Redis, pytest.param(RabbitMQ, marks=pytest.mark.slow)])
def broker(request):
    with request.param() as server:
        yield server


@pytest.fixture
def ends(broker, tmp_path):
    with Ends(tmp_path, broker.url) as ends:
        yield ends


def test_a_full_worker_leaves_messages_to_others_and_goes_on_when_it_has_room(ends):
    small = ends.taker("a,b", 2)
    sent = [ends.publish(queue) for queue in "ab" * 3]
    wait_for(lambda: len(small.taken) == 2)
    large = ends.taker("a,b", 4)
    wait_for(lambda: len(large.taken) == 4)
    assert set(small.taken + large.taken) == set(sent)

    sent += [ends.publish(queue) for queue in "ab" * 10]
    for finished in range(1, 21):
        small.finish(small.taken[finished - 1])
        wait_for(lambda: len(small.taken) == finished + 2)  # noqa: B023
    assert sorted(small.taken + large.taken, key=sent.index) == sent


def test_one_slot_is_never_stalled_and_both_ends_outlast_the_broker(broker, ends, caplog):
    taker = ends.taker("c", 1)
    taker.finish()
    sent = [ends.publish("c") for _ in range(200)]
    wait_for(lambda: taker.taken == sent)

    broker.stop()
    during = ends.publish("c")
    wait_for(lambda: "Tasks wait" in caplog.text and "Trying again" in taker.output)
    broker.start()
    wait_for(lambda: during in taker.taken)
    assert PASSWORD not in caplog.text + taker.output


def test_an_attempt_may_outlive_its_connection_and_its_slot_is_then_used_again(broker, ends):
    taker = ends.taker("e", 2)
    held = ends.publish("e")
    wait_for(lambda: taker.taken == [held])
    broker.restart()
    second = ends.publish("e")
    wait_for(lambda: second in taker.taken)
    taker.finish(held)
    taker.finish(second)
    both = {ends.publish("e") for _ in range(2)}
    wait_for(lambda: both <= set(taker.taken))
    assert "Traceback" not in taker.output and "second thread" not in taker.output


@pytest.mark.slow
def test_rabbitmq_gives_the_messages_of_a_frozen_worker_to_another(tmp_path):
    with RabbitMQ() as broker, Ends(tmp_path, broker.url) as ends:
        frozen = ends.taker("f", 4)
        first = ends.publish("f")
        wait_for(lambda: frozen.taken == [first])
        frozen.process.send_signal(signal.SIGSTOP)
        ends.callback(frozen.process.send_signal, signal.SIGCONT)
        other = ends.taker("f", 4)
        other.finish()
        sent = {ends.publish("f") for _ in range(4)}
        # At RabbitMQ's own interval between heartbeats, this takes over two minutes.
        wait_for(lambda: sent <= set(other.taken), 90)

        frozen.finish()
        frozen.process.send_signal(signal.SIGCONT)
        other.close()
        later = ends.publish("f")
        wait_for(lambda: later in frozen.taken)


def carries_attempts(ends):
    taker = ends.taker("d", 2)
    taker.finish()
    sent = {ends.publish("d") for _ in range(5)}
    return wait_for(lambda: set(taker.taken) == sent, 120)


@pytest.fixture(scope="module")
def behind_sentinels():
    """The URL and the settings for two sentinels, of which the first is down."""
    with Redis() as master, Sentinel(master) as sentinel:
        url = f"{sentinel.url.replace(str(sentinel.port), str(free_port()))};{sentinel.url}"
        own = f'{{"password": "{PASSWORD}"}}'
        yield url, {f"{OPTION}MASTER_NAME": "main", f"{OPTION}SENTINEL_KWARGS": own}


def test_sentinel_leads_to_the_broker_also_when_the_first_sentinel_is_down(
    tmp_path, behind_sentinels
):
    with Ends(tmp_path, *behind_sentinels) as ends:
        assert carries_attempts(ends)


def test_a_worker_tells_celerys_tools_no_password(tmp_path, behind_sentinels):
    """Flower shows these answers to whoever opens its page."""
    url, env = behind_sentinels
    app = Broker(
        Settings.load({"TURBOFAN_BROKER_URL": url, "AIRFLOW_HOME": str(tmp_path)} | env)
    ).app
    with Ends(tmp_path, url, env) as ends, app:
        ends.taker("default", 1)
        inspect = app.control.inspect(limit=1, timeout=2)
        for ask in (inspect.conf, inspect.stats, inspect.report):
            assert PASSWORD not in str(wait_for(ask, 120)), ask.__name__


@pytest.mark.slow
def test_sqs_carries_attempts(tmp_path, monkeypatch):
    from tests.support.aws import KEY, REGION, SECRET, Aws

    with Aws() as aws:
        for name, value in aws.env.items():
            monkeypatch.setenv(name, value)
        options = {"REGION": REGION, "IS_SECURE": "False", "WAIT_TIME_SECONDS": "1"}
        env = {OPTION + name: value for name, value in options.items()}
        with Ends(tmp_path, f"sqs://{KEY}:{SECRET}@127.0.0.1:{aws.port}", env) as ends:
            assert carries_attempts(ends)


def connection_to(url):
    return Broker(Settings.load({"TURBOFAN_BROKER_URL": url})).app.connection_for_read()


def test_tls_options_in_a_url_get_each_transports_names_and_keep_the_verification():
    assert connection_to("amqps://127.0.0.1/?ssl_ca_certs=/ca.pem").ssl == {
        "ca_certs": "/ca.pem",
        "cert_reqs": ssl.CERT_REQUIRED,
        "server_hostname": "127.0.0.1",
    }
    assert connection_to("rediss://127.0.0.1/0?ssl_ca_certs=/ca.pem").ssl == {
        "ssl_ca_certs": "/ca.pem",
        "ssl_cert_reqs": ssl.CERT_REQUIRED,
        "ssl_check_hostname": True,
    }
    with pytest.raises(Invalid, match=r"has ssl_ca_cert\. Use: ssl_ca_certs"):
        connection_to("amqps://127.0.0.1/?ssl_ca_cert=/ca.pem")


def test_a_silent_connection_is_probed_so_that_a_vanished_broker_is_noticed(broker):
    with connection_to(broker.url) as connection:
        if isinstance(broker, Redis):
            sock = connection.channel().client.connection_pool.get_connection()._sock
        else:
            sock = connection.connection.sock
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        if hasattr(socket, "TCP_KEEPIDLE"):
            assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) <= 60
