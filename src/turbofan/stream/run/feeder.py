"""Reads the input in order, and queues each item whose outcome is not stored already."""

from typing import Any

from turbofan.stream.inputs.following import EndOfInput, Interrupted
from turbofan.stream.inputs.sources import Inputs
from turbofan.stream.item.item import Item
from turbofan.stream.run.dispatcher import ItemDispatcher
from turbofan.stream.storage.blocks import FAILURES, State
from turbofan.stream.storage.chunks import Unreadable
from turbofan.stream.storage.digests import describe, digest
from turbofan.stream.storage.ledger import Ledger
from turbofan.stream.storage.results import Missing

_UNFINISHED = (State.UNDER_WAY, *FAILURES)


def feed(inputs: Inputs, ledger: Ledger, dispatcher: ItemDispatcher) -> None:
    try:
        for number in range(ledger.share.blocks):
            _feed_block(number, inputs, ledger, dispatcher)
            if dispatcher.is_stopping:
                return
    except EndOfInput as end:
        ledger.end_input(end.length)
    dispatcher.end_feeding()


def _feed_block(number: int, inputs: Inputs, ledger: Ledger, dispatcher: ItemDispatcher) -> None:
    opened = ledger.open(number)
    block, moved, version = opened.block, ledger.moved, ledger.header.digest_version
    has_steps = bool(ledger.step_counts)
    for offset, index in enumerate(opened.indexes):
        if dispatcher.is_stopping:
            return
        arguments: dict[str, Any] = {}
        failure = None
        try:
            arguments = inputs.arguments_at(index)
        except (Unreadable, EndOfInput, Interrupted):
            raise
        except BaseException as error:  # from a `.map()`, so it is this item's alone
            failure = error
        description = describe(arguments if failure is None else type(failure), version)
        item = Item(opened, offset, arguments, digest(description), len(description))
        earlier = moved.take(item.digest) if moved else None
        if not block.stands(offset, item.digest):
            state = block.index.states[offset]
            if isinstance(failure, Missing):
                item.ending = (State.ABSENT, None, ())
            elif earlier and earlier.state not in _UNFINISHED:
                item.ending = (earlier.state, earlier.entry, earlier.xcom_keys)
                item.steps = earlier.steps
            elif failure is not None:
                item.error = failure
            elif has_steps and state in _UNFINISHED and block.digest_at(offset) == item.digest:
                item.earlier = (State(state), ledger.entry_of(block, offset))
            elif has_steps and earlier and earlier.entry:
                item.earlier = (earlier.state, earlier.entry)
            opened.unsettled.add(offset)
            opened.examined += 1
            dispatcher.feed(item)
        else:
            opened.examined += 1
