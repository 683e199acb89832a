"""What a team's tests replace with mocks."""

from airflow.triggers.base import BaseTrigger, TriggerEvent


def fetch():
    raise ConnectionError("The test did not mock this.")


class PriceTrigger(BaseTrigger):
    def serialize(self):
        return "prices.PriceTrigger", {}

    async def run(self):
        yield TriggerEvent(fetch())
