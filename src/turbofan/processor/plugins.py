"""Listing the plugins, which only a process of the zygote's may load."""

import asyncio

import msgspec

from turbofan.errors import Unavailable
from turbofan.protocol.dags import Plugin
from turbofan.protocol.link import Link
from turbofan.worker.process.zygote import Zygote

TIMEOUT_S = 60


async def list_plugins(zygote: Zygote, link: Link) -> tuple[Plugin, ...]:
    entry = "turbofan.bridge.helpers.plugins_list:main"
    child = await zygote.spawn(entry, link=link, log=lambda events: None)
    try:
        async with asyncio.timeout(TIMEOUT_S):
            return msgspec.msgpack.decode(await child.channel.receive(), type=tuple[Plugin, ...])
    except (TimeoutError, ConnectionError):
        raise Unavailable(
            f"Loading the plugins ended their process, or took over {TIMEOUT_S} s."
        ) from None
    finally:
        child.close()
