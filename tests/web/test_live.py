import asyncio

import pytest

from turbofan import clock
from turbofan.store.batch import Batch
from turbofan.store.cluster import lease
from turbofan.web import live


@pytest.fixture
def feed(shared_product, monkeypatch):
    monkeypatch.setattr(live, "POLL_S", 0.005)
    monkeypatch.setattr(live, "LONGEST_WAIT_S", 600)
    return live.Feed(shared_product.database)


def commit(database):
    with database.write() as connection:
        held = lease.read(connection)
        lease.renew(Batch(connection), held.term, held.revision + 1, clock.now())
    return held.revision + 1


async def listening(feed, seen):
    events = feed.events(None, seen)
    await anext(events)
    return events


def test_browsers_share_one_poller_that_ends_with_the_last_of_them(feed, shared_product):
    async def scenario():
        seen = commit(shared_product.database)
        browsers = [await listening(feed, seen) for _ in range(3)]
        (poller,) = asyncio.all_tasks() - {asyncio.current_task()}
        commit(shared_product.database)
        newest = commit(shared_product.database)
        for events in browsers:
            assert await anext(events) == f"data: {newest}\n\n"
            await events.aclose()
        await asyncio.wait_for(poller, 60)

    asyncio.run(scenario())


def test_a_change_between_rendering_and_listening_is_not_missed(feed, shared_product):
    async def scenario():
        revision = commit(shared_product.database)
        assert await anext(await listening(feed, revision - 1)) == f"data: {revision}\n\n"

    asyncio.run(scenario())


def test_costly_refreshes_hold_back_the_next_event(feed, shared_product):
    async def scenario():
        events = await listening(feed, commit(shared_product.database) - 1)
        await anext(events)
        feed.charge(30)
        commit(shared_product.database)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.5)

    asyncio.run(scenario())


def test_closing_ends_every_stream(feed, shared_product):
    async def scenario():
        events = await listening(feed, commit(shared_product.database))
        asyncio.get_running_loop().call_soon(feed.close)
        assert [event async for event in events] == []

    asyncio.run(scenario())
