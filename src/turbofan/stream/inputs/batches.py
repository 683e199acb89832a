"""`.batch(n)`: an input whose items are lists of up to n values of another."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from airflow.sdk import XComArg
from airflow.sdk.exceptions import AirflowSkipException

from turbofan.bridge.patches import stream as patches
from turbofan.stream.inputs.following import EndOfInput
from turbofan.stream.storage import generators
from turbofan.stream.storage.checkpoints import LateItems
from turbofan.stream.storage.results import Missing


class BatchXComArg(XComArg):
    def __init__(self, arg: XComArg, size: int) -> None:
        if type(size) is not int or size < 1:
            raise ValueError(f"batch() takes a whole number of at least 1, not {size!r}.")
        patches.prepare()
        self.arg = arg
        self.size = size
        for producer, _ in arg.iter_references():
            generators.store_yields(producer)

    def __repr__(self) -> str:
        return f"{self.arg!r}.batch({self.size})"

    def iter_references(self) -> Iterator[Any]:
        return self.arg.iter_references()

    def resolve(self, context: Mapping[str, Any]) -> Any:
        """For an ordinary task that is given it as an argument."""
        value = self.arg.resolve(context)
        if isinstance(value, Mapping):
            value = list(value.items())
        if not isinstance(value, Sequence) or isinstance(value, str | bytes):
            raise ValueError(f"batch() needs a list or a dict, not {type(value).__name__}.")
        batches = Batches(value, self.size, None)
        len(batches)  # which finds their end
        return batches


class Batches(Sequence[Any]):
    """List k has the values at the indexes from k * size.

    An item that has failed in the stream before leaves its list one short. When a retry brings
    its result, that list has been used already. So it stays as it was, and the late values make
    further lists at the end. `late` is what earlier tries have noted of this, or `None` if nobody
    will keep the notes.
    """

    def __init__(self, values: Any, size: int, late: LateItems | None) -> None:
        self.values = values
        self.size = size
        self.late = late
        self._missed = set(late.missed if late else ())
        self._regular: int | None = None

    def __len__(self) -> int:
        if self._regular is None:
            self._end(len(self.values))
        assert self._regular is not None
        return self._regular + (len(self.late.batches) if self.late else 0)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[each] for each in range(len(self))[number]]
        first = number * self.size
        if self._regular is None and number >= 0:
            # The values may still be coming, and then only reading them finds their end.
            try:
                return self._gather(range(first, first + self.size), is_late=False)
            except EndOfInput:
                if number >= len(self):
                    raise EndOfInput(len(self)) from None
        if number >= len(self):
            raise EndOfInput(len(self))
        number = range(len(self))[number]
        assert self._regular is not None
        if number >= self._regular and self.late:
            return self._gather(self.late.batches[number - self._regular], is_late=True)
        first = number * self.size
        return self._gather(range(first, min(first + self.size, len(self.values))), is_late=False)

    def _gather(self, indexes: Iterable[int], is_late: bool) -> list[Any]:
        batch, missed, is_short = [], [], False
        for index in indexes:
            try:
                if is_late and index >= len(self.values):
                    raise Missing
                if is_late or index not in self._missed:
                    batch.append(self.values[index])
                else:
                    is_short = True
                    with suppress(Missing, AirflowSkipException):
                        self.values[index]  # only to find the end of the values
            except Missing:
                missed.append(index)
            except AirflowSkipException:  # from a `.map()`, which so leaves one value out
                pass
        if missed and self.late and not is_late:
            self._missed.update(missed)
            self.late = LateItems((*self.late.missed, *missed), self.late.batches)
        if not batch:
            raise Missing if missed or is_short else AirflowSkipException
        return batch

    def _end(self, length: int) -> None:
        self._regular = -(-length // self.size)
        if self.late:
            waiting = self._missed.difference(*self.late.batches)
            come = [index for index in sorted(waiting) if index < length and self._has(index)]
            more = (tuple(come[at : at + self.size]) for at in range(0, len(come), self.size))
            self.late = LateItems(self.late.missed, (*self.late.batches, *more))

    def _has(self, index: int) -> bool:
        try:
            self.values[index]
        except Missing:
            return False
        except Exception:  # which its list will raise again, and fail with
            return True
        return True
