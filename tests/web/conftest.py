import html
import re
from datetime import timedelta

import pytest
from fastapi.testclient import TestClient

from tests.support.product import PASSWORD
from tests.support.stepped import SteppedScheduler
from tests.support.web import Visitor
from turbofan.core.outcomes import Succeeded
from turbofan.protocol import work
from turbofan.service.app import create_app
from turbofan.store.access import users
from turbofan.store.access.users import Role
from turbofan.web import visit


class SteppedSite(SteppedScheduler):
    """The real pages over the real scheduler, with a clock and a worker that the test plays."""

    def __init__(self, database, monkeypatch):
        super().__init__(database, monkeypatch)
        monkeypatch.setattr(visit, "_is_live", lambda lease: True)
        with database.write() as connection:
            users.add_user(connection, "admin", Role.ADMIN, PASSWORD)
        app = create_app(database)
        self.backend = app.state.backend
        self.backend.scheduler = self
        self.admin = Visitor(TestClient(app, follow_redirects=False))

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        self.settle()

    def work(self, seconds, outcome=None, **outcome_of_task):
        """Let every attempt that has been started run for this long, and end."""
        self.settle()
        held, self.attempts = self.attempts, {}
        for attempt in held:
            self.call(work.Claim(attempt))
        self.now += timedelta(seconds=seconds)
        for attempt, start in held.items():
            ending = outcome_of_task.get(start.key.task_id, outcome or Succeeded())
            self.post(work.Finish(attempt, ending))
            self.post(work.Gone(attempt))
        self.settle()

    def text(self, path):
        """What the page's main part says."""
        main = self.admin.get(path).partition("<main")[2].partition(">")[2]
        main = re.sub(r"</?(a|b|span|time|code)\b[^>]*>", "", main)
        return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", main)).split())


@pytest.fixture
def stepped(database, monkeypatch):
    return SteppedSite(database, monkeypatch)
