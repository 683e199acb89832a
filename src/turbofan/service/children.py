"""Running a child of the server, and being one."""

import asyncio
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from turbofan.errors import TurbofanError, Unavailable
from turbofan.procs.concealment import conceal_keys
from turbofan.procs.pulses import Pulse, Pulses
from turbofan.service.news import BAD_SETTINGS, News
from turbofan.settings import Settings

log = logging.getLogger(__name__)

RESTART_DELAY_S = 0.5
STOP_TIMEOUT_S = 20


class Child:
    def __init__(
        self,
        name: str,
        module: str,
        pulses: Pulses,
        pulse: Pulse,
        args: Sequence[str],
        descriptors: Sequence[int] = (),
    ) -> None:
        self._name = name
        self._command = [sys.executable, "-P", "-m", module, str(pulses.descriptor), *args]
        self._descriptors = [pulses.descriptor, *descriptors]
        self._pulses = pulses
        self._pulse = pulse
        self._process: asyncio.subprocess.Process | None = None
        self.last_news: News | None = None

    async def start(self) -> None:
        self._pulses.reset(self._pulse)
        # In a session of its own, so that Ctrl-C reaches the main process alone.
        self._process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=asyncio.subprocess.PIPE,
            pass_fds=self._descriptors,
            start_new_session=True,
        )
        news, self.last_news = self.last_news, None
        if news:
            self.tell(news)

    async def keep_running(self, hang_timeout_s: float) -> None:
        """Returns only if the child has refused its settings, and said why."""
        while (status := await self._watch(hang_timeout_s)) != BAD_SETTINGS:
            log.error("The %s ended with status %d, and is started again", self._name, status)
            await asyncio.sleep(RESTART_DELAY_S)
            await self.start()

    async def _watch(self, timeout_s: float) -> int:
        """Wait for the child's end, and bring that about if it hangs."""

        async def end_when_hung() -> None:
            await self._pulses.until_silent(self._pulse, timeout_s)
            log.error("The %s has not answered for %g s, so it is killed", self._name, timeout_s)
            self._kill()

        watching = asyncio.create_task(end_when_hung())
        try:
            return await self.wait()
        finally:
            watching.cancel()

    def _kill(self) -> None:
        assert self._process
        with suppress(ProcessLookupError):
            self._process.kill()

    def tell(self, news: News) -> None:
        stdin = self._process.stdin if self._process else None
        if news != self.last_news and stdin and not stdin.is_closing():
            stdin.write(msgspec.json.encode(news) + b"\n")
        self.last_news = news

    async def wait(self) -> int:
        assert self._process
        return await self._process.wait()

    async def stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            try:
                await asyncio.wait_for(self.wait(), STOP_TIMEOUT_S)
            except TimeoutError:
                self._kill()
                await self.wait()


def run_as_child(main: Callable[[Settings, Pulses], None]) -> None:
    conceal_keys()
    try:
        settings = Settings.load()
        log_to_stderr(settings)
        main(settings, Pulses(int(sys.argv.pop(1))))
    except TurbofanError as error:
        log.error("%s", error)
        # A child that is started again while the database is down must not end the server.
        sys.exit(1 if isinstance(error, Unavailable) else BAD_SETTINGS)


def log_to_stderr(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    level = settings.airflow.get("logging", "logging_level", "INFO").upper()
    logging.getLogger("turbofan").setLevel(logging.getLevelNamesMapping().get(level, logging.INFO))
