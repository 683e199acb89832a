"""Reads the input in order, and queues each item whose outcome is not stored already."""

from typing import Any

from turbofan.stream.inputs.sources import Inputs
from turbofan.stream.item.item import Item
from turbofan.stream.run.lanes import Lanes
from turbofan.stream.storage.chunks import Unreadable
from turbofan.stream.storage.digests import describe, digest
from turbofan.stream.storage.ledger import Ledger


def feed(inputs: Inputs, ledger: Ledger, lanes: Lanes) -> None:
    for number in range(ledger.share.blocks):
        opened = ledger.open(number)
        for offset, index in enumerate(opened.indexes):
            if lanes.is_stopping:
                return
            arguments: dict[str, Any] = {}
            failure = None
            try:
                arguments = inputs.arguments_at(index)
            except Unreadable:
                raise
            except BaseException as error:  # from a `.map()`, so it is this item's alone
                failure = error
            subject = arguments if failure is None else type(failure)
            description = describe(subject, ledger.digest_version)
            item = Item(opened, offset, arguments, digest(description), len(description))
            if not opened.block.stands(offset, item.digest):
                item.error = failure
                opened.fed += 1
                lanes.feed(item)
        opened.is_fully_fed = True
    lanes.end_feeding()
