import asyncio

from turbofan.fair_semaphore import FairSemaphore


async def queue_up(names):
    """Waiters behind one holder. The first letter of a name is its DAG."""
    semaphore, served = FairSemaphore(1), []

    async def wait(name):
        await semaphore.acquire(name[0])
        served.append(name)
        semaphore.release()

    await semaphore.acquire("holder")
    tasks = {name: asyncio.create_task(wait(name)) for name in names}
    await asyncio.sleep(0)
    assert not served
    return semaphore, served, tasks


def test_dags_are_served_in_rotation_and_each_ones_waiters_in_order():
    async def scenario():
        semaphore, served, tasks = await queue_up(["a1", "a2", "a3", "b1", "b2", "c1"])
        semaphore.release()
        await asyncio.gather(*tasks.values())
        return served

    assert asyncio.run(scenario()) == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_a_waiter_that_is_cancelled_before_or_after_it_gets_the_place_passes_it_on():
    async def scenario():
        semaphore, served, tasks = await queue_up(["a1", "a2", "a3"])
        tasks["a1"].cancel()
        semaphore.release()
        tasks["a2"].cancel()
        async with asyncio.timeout(10):
            await tasks["a3"]
            await semaphore.acquire("later")
        return served

    assert asyncio.run(scenario()) == ["a3"]
