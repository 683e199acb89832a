"""Turns what a process logs and prints into masked events."""

import asyncio
import codecs
import os
import time
from collections.abc import Callable
from typing import Literal

import msgspec

from turbofan.masking.masker import Masker
from turbofan.protocol.control import RECORD_MARK
from turbofan.worker.logs.sink import Event, timestamp

READ_BYTES = 16 * 1024
MAX_LINE_CHARS = 1024 * 1024
"""A longer line becomes several events."""
LONGEST_ESCAPE = len(r"\ud83d\ude00")
"""In a JSON string, the most characters that stand for one."""
READS_TO_DRAIN = 64
"""Enough for the largest pipe. The bound is for a process that keeps writing."""
SHORTEST_PAUSE_S = 0.001
"""The loop rounds each wait up to this."""

Stream = Literal["log", "stdout", "stderr"]
Sink = Callable[[list[Event]], None]

_decode_event = msgspec.json.Decoder(Event).decode
_TextDecoder = codecs.getincrementaldecoder("utf-8")


class ProcessOutput:
    def __init__(self, masker: Masker, sink: Sink) -> None:
        self.masker = masker
        self.sink = sink
        self._pipes: list[_Pipe] = []

    def follow(self, fd: int, stream: Stream) -> None:
        self._pipes = [pipe for pipe in self._pipes if not pipe.closed]
        self._pipes.append(_Pipe(self, fd, stream))

    def drain(self, *, whole: bool = False) -> None:
        """Take in what has been written so far; with `whole`, unfinished lines too."""
        for pipe in self._pipes:
            pipe.drain()
            if whole:
                pipe.end_line()

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.drain()
            pipe.close()
        self._pipes.clear()


class _Pipe:
    def __init__(self, output: ProcessOutput, fd: int, stream: Stream) -> None:
        self._output = output
        self._fd = fd
        self._stream = stream
        self._decoder = _TextDecoder(errors="replace")
        self._unfinished = ""
        self._interrupted = ""
        """The start of a printed line, which a record came in the middle of."""
        self._loop = asyncio.get_running_loop()
        self._flood_s = 0.0
        self.closed = False
        os.set_blocking(fd, False)
        self._listen()

    def drain(self) -> None:
        for _ in range(READS_TO_DRAIN):
            if self.closed or self._read() < READ_BYTES:
                break

    def end_line(self) -> None:
        line, self._unfinished = self._unfinished, ""
        if line or self._interrupted:
            self._emit(line)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self.end_line()

    def _listen(self) -> None:
        if not self.closed:
            self._loop.add_reader(self._fd, self._on_readable)

    def _on_readable(self) -> None:
        began = time.monotonic()
        if self._read() == READ_BYTES:
            self._flood_s += time.monotonic() - began
        if self._flood_s > SHORTEST_PAUSE_S:
            # A flood gets half of the loop's time at most, and its writer waits on a full pipe.
            self._loop.remove_reader(self._fd)
            self._loop.call_later(self._flood_s, self._listen)
            self._flood_s = 0

    def _read(self) -> int:
        try:
            data = os.read(self._fd, READ_BYTES)
        except BlockingIOError:
            return 0
        if not data:
            self.close()
            return 0
        lines, newline, rest = self._decoder.decode(data).rpartition("\n")
        if newline:
            lines, self._unfinished = self._unfinished + lines, rest
            self._emit(lines)
        else:
            self._unfinished += rest
        is_too_long = len(self._unfinished) > MAX_LINE_CHARS + self._output.masker.longest
        if is_too_long and not self._cut_message():
            self._cut_line()
        return len(data)

    def _cut_message(self) -> bool:
        """If the line is a record with a long message, emit the start of that at its level.

        What stays is the start of the same record, with the rest of the message.
        """
        printed, mark, line = self._unfinished.rpartition(RECORD_MARK)
        if not mark and self._stream != "log":
            return False
        longest = self._output.masker.longest
        middle = MAX_LINE_CHARS // 2 + longest
        for end in range(middle, middle + LONGEST_ESCAPE):
            if record := self._record(line[:end] + '"}'):
                break
        else:
            return False
        if list(record)[-1] != "event" or (cut := len(record["event"]) - longest) <= 0:
            return False
        # The end may be the first part of a secret, so it waits for the rest.
        kept = msgspec.json.encode(record | {"event": record["event"][cut:]}).decode()
        self._unfinished = printed + mark + kept.removesuffix('"}') + line[end:]
        self._output.sink([record | {"event": record["event"][:cut]}])
        return True

    def _cut_line(self) -> None:
        # The end may be the first part of a secret, so it waits for the rest.
        text = self._output.masker.text(self._unfinished)
        cut = max(len(text) - self._output.masker.longest, 0)
        self._unfinished = text[cut:]
        self._emit(text[:cut])

    def _emit(self, lines: str) -> None:
        if self._stream == "log":
            events = [self._record(line) or self._plain(line)[0] for line in lines.split("\n")]
        elif RECORD_MARK in lines or self._interrupted:
            events = self._mixed(lines)
        else:
            events = self._plain(lines)
        self._output.sink(events)

    def _mixed(self, lines: str) -> list[Event]:
        events: list[Event] = []
        printed_from = 0
        for line in lines.split("\n"):
            text, mark, rest = line.rpartition(RECORD_MARK)
            if mark and (record := self._record(rest)):
                # Printed lines are stamped when they are read, so they could seem later than this
                # record.
                for earlier in events[printed_from:]:
                    earlier["timestamp"] = min(earlier["timestamp"], str(record["timestamp"]))
                events.append(record)
                printed_from = len(events)
                self._interrupted += text
                if len(self._interrupted) < MAX_LINE_CHARS:
                    continue
                line = ""
            events += self._plain(self._interrupted + line)
            self._interrupted = ""
        return events

    def _plain(self, lines: str) -> list[Event]:
        now, logger = timestamp(), f"task.{self._stream}"
        level = "error" if self._stream == "stderr" else "info"
        return [
            {"timestamp": now, "level": level, "event": line.rstrip(), "logger": logger}
            for line in self._output.masker.text(lines).split("\n")
        ]

    def _record(self, line: str) -> Event | None:
        try:
            fields = _decode_event(line)
            head = {"timestamp": fields.pop("timestamp"), "level": fields.pop("level")}
            if "exception" in fields:
                fields["error_detail"] = fields.pop("exception")
            masker = self._output.masker
            masked: Event = masker.value(fields) if masker.may_mask_json(line) else fields
        except (msgspec.DecodeError, KeyError, RecursionError):
            return None
        return head | masked
