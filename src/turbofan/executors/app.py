"""For Celery's own tools: `celery -A turbofan.executors.app inspect active`, or `... flower`."""

from turbofan.executors.broker import Broker
from turbofan.settings import Settings

app = Broker(Settings.load()).app
