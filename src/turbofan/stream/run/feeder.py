"""Reads the input in order, and queues each item whose outcome is not stored already."""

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
    version = ledger.header.digest_version
    # Most blocks are new, and then no item has an earlier outcome to look for.
    is_new = not ledger.moved and not any(opened.block.index.states)
    for offset, index in enumerate(opened.indexes):
        if dispatcher.is_stopping:
            return
        failure = None
        try:
            arguments = inputs.arguments_at(index)
        except (Unreadable, EndOfInput, Interrupted):
            raise
        except BaseException as error:  # from a `.map()`, so it is this item's alone
            arguments, failure = {}, error
        description = describe(arguments if failure is None else type(failure), version)
        item = Item(opened, offset, index, arguments, digest(description), len(description))
        if (is_new and failure is None) or _is_to_be_queued(item, failure, ledger):
            opened.unsettled.add(offset)
            opened.examined += 1
            dispatcher.feed(item)
        else:
            opened.examined += 1


def _is_to_be_queued(item: Item, failure: BaseException | None, ledger: Ledger) -> bool:
    """If so, the item is given what earlier processes and the reading of its input left for it."""
    block, offset, has_steps = item.owner.block, item.offset, bool(ledger.step_counts)
    earlier = ledger.moved.take(item.digest) if ledger.moved else None
    if block.stands(offset, item.digest):
        return False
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
    return True
