"""A remote worker's look-ups go to the server's secrets backend before the store."""

from dataclasses import replace

import pytest

from tests.support.stepped import Frames, SteppedScheduler
from turbofan.procs.identity import ProcessId
from turbofan.protocol import channel as wire
from turbofan.protocol import work
from turbofan.protocol.secrets import LookedUp, LookUp
from turbofan.scheduler.connections import Sender
from turbofan.settings import Settings
from turbofan.store.secrets import variables
from turbofan.store.secrets.variables import Variable

GET = work.Request(None, {"type": "GetVariable", "key": "region"})
BACKEND = {"AIRFLOW__SECRETS__BACKEND": "company.Vault"}


class Peer:
    """A worker on a connection of its own."""

    def __init__(self, site, kind):
        self.site, self.sender = site, Sender(Frames())
        self.send(work.Hello(work.WorkerInfo(kind, kind, ProcessId.of())))
        self.sender.channel.pop()

    def send(self, message):
        self.site.scheduler.receive(self.sender, wire.decode(wire.encode_message(1, message)))
        self.site.step()
        self.site.step()

    def received(self):
        (frame,) = map(wire.decode, self.sender.channel)
        self.sender.channel.clear()
        return frame


@pytest.fixture
def start(database, monkeypatch):
    def start(environ):
        loaded = Settings.load({**database.settings.environ, **environ})
        database.settings = replace(
            database.settings, environ=loaded.environ, airflow=loaded.airflow
        )
        with database.write() as connection:
            variables.put(connection, database.cipher, [Variable("region", "stored")])
        site = SteppedScheduler(database, monkeypatch)
        site.call(work.Goodbye())
        return Peer(site, "server"), Peer(site, "remote")

    return start


@pytest.mark.parametrize("environ", [BACKEND, {"AIRFLOW_VAR_REGION": "found"}])
@pytest.mark.parametrize(("reply", "value"), [({"value": "found"}, b"found"), (None, b"stored")])
def test_the_store_answers_only_what_the_server_does_not_find(start, environ, reply, value):
    server, remote = start(environ)
    remote.send(GET)
    order = server.received().message()
    assert order == LookUp(order.id, "Variable", "region") and not remote.sender.channel
    server.send(LookedUp(order.id, reply))
    assert value in bytes(remote.received().body)


def test_a_backend_that_fails_is_an_error_and_never_a_missing_variable(start):
    server, remote = start(BACKEND)
    remote.send(GET)
    server.send(LookedUp(server.received().message().id, error="It is down."))
    assert str(remote.received().error()) == (
        "The server cannot look up the Variable 'region': It is down."
    )


def test_the_question_is_sent_again_when_the_servers_worker_reconnects(start):
    server, remote = start(BACKEND)
    remote.send(GET)
    order = server.received().message()
    server.sender.is_open = False
    returned = Sender(Frames())
    hello = work.Hello(work.WorkerInfo("server", "server", ProcessId.of()))
    server.site.scheduler.receive(returned, wire.decode(wire.encode_message(1, hello)))
    server.site.step()
    assert wire.decode(returned.channel[-1]).message() == order


@pytest.mark.parametrize(("environ", "is_remote"), [({}, True), (BACKEND, False)])
def test_nobody_is_asked_without_a_backend_or_for_the_servers_own_worker(start, environ, is_remote):
    server, remote = start(environ)
    asker = remote if is_remote else server
    asker.send(GET)
    assert b"stored" in bytes(asker.received().body)
