from airflow.triggers.base import BaseTrigger, TriggerEvent


class Echo(BaseTrigger):
    """Logs its argument, and fires with a secret that only the trigger has looked up."""

    def __init__(self, text):
        super().__init__()
        self.text = text

    def serialize(self):
        return "echo.Echo", {"text": self.text}

    async def run(self):
        from airflow.sdk import BaseHook

        self.log.info("The trigger got %s", self.text)
        yield TriggerEvent((await BaseHook.aget_connection("for_trigger")).password)
