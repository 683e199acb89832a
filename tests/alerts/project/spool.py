import asyncio
import os
from pathlib import Path

from airflow.triggers.base import BaseEventTrigger, TriggerEvent
from notes import note


class Spool(BaseEventTrigger):
    """Each file is a message, which is removed once it has been handed over."""

    def serialize(self):
        return "spool.Spool", {}

    async def run(self):
        note("spool", os.getpid())
        while True:
            for file in sorted(Path(os.environ["NOTES"]).glob("*.message")):
                if file.stem == "poison":
                    file.unlink()
                    raise ConnectionError("the broker has gone")
                count = self.asset_state_store.get("count") or 0
                self.asset_state_store.set("count", count + 1)
                yield TriggerEvent({"name": file.stem, "count": count + 1})
                file.unlink()
            await asyncio.sleep(0.1)
