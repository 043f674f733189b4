"""Reads the process variables that are logged into the runs' conditions."""

import asyncio
import logging
import math
import time
from typing import Any

from caproto import CaprotoError, ChannelType, native_type
from caproto.asyncio.client import Context

from .variables import Severity, Value

_log = logging.getLogger(__name__)

# A value is not used for longer than this after the next read has become due.
_MAX_LATE_S = 1.0
# caproto's searches slow down to one a minute, so a search starts afresh after this long.
_SEARCH_S = 30.0


class _NoGoodValue(Exception):
    """The text says why."""


class _NoAnswer(_NoGoodValue):
    """The variable is not found, or its server is silent."""


class HallVariables:
    """Each variable is read, and not monitored: a monitor keeps its last value while its server hangs."""

    def __init__(self, names: dict[str, str], period_s: float, timeout_s: float) -> None:
        self._names = names
        self._period_s = period_s
        self._timeout_s = timeout_s
        self._good: dict[str, tuple[float, Value]] = {}
        self._faults: dict[str, str] = {}

    @property
    def values(self) -> dict[str, Value | None]:
        """The newest value for each condition, or None while its variable has no good one."""
        oldest_s = time.monotonic() - self._period_s - _MAX_LATE_S
        fresh = {name: value for name, (time_s, value) in self._good.items() if time_s >= oldest_s}
        return {name: fresh.get(name) for name in self._names}

    async def follow(self) -> None:
        await asyncio.gather(*map(self._follow_one, self._names))

    async def _follow_one(self, name: str) -> None:
        # caproto's client does not connect again to a server that it has found unresponsive. So each variable
        # has a client of its own, which is replaced when the variable stops answering.
        while True:
            async with Context(timeout=self._timeout_s) as context:
                [channel] = await context.get_pvs(self._names[name])
                await self._read_until_silent(name, channel)

    async def _read_until_silent(self, name: str, channel: Any) -> None:
        search_ends_s = time.monotonic() + _SEARCH_S
        while True:
            if not channel.connected:
                self._good.pop(name, None)
            try:
                value = await self._read(channel)
            except _NoGoodValue as error:
                self._good.pop(name, None)
                if self._faults.get(name) != str(error):
                    _log.warning("%s is not being logged as `%s`: %s", channel.name, name, error)
                self._faults[name] = str(error)
                is_searching = channel.channel is None and time.monotonic() < search_ends_s
                if isinstance(error, _NoAnswer) and not is_searching:
                    await asyncio.sleep(self._period_s)
                    return
            else:
                self._good[name] = (time.monotonic(), value)
                if self._faults.pop(name, None):
                    _log.info("%s is being logged as `%s`", channel.name, name)
            await asyncio.sleep(self._period_s)

    async def _read(self, channel: Any) -> Value:
        async def read() -> Any:
            await channel.wait_for_connection()
            is_enum = channel.channel.native_data_type == ChannelType.ENUM
            return await channel.read(data_type=ChannelType.TIME_STRING if is_enum else "time")

        try:
            reply = await asyncio.wait_for(read(), self._timeout_s)
        except (asyncio.TimeoutError, CaprotoError, OSError):
            raise _NoAnswer("it does not answer") from None
        if not reply.status.success:
            raise _NoGoodValue(f"its server refuses the read: {reply.status.description}")
        if reply.metadata.severity >= Severity.INVALID:
            raise _NoGoodValue("its severity is INVALID")
        return _value(reply.data, native_type(reply.data_type), channel.channel.native_data_count)


def _value(data: Any, kind: int, capacity: int) -> Value:
    if kind == ChannelType.CHAR and capacity > 1:
        return _text(bytes(data))
    if capacity != 1 or len(data) != 1:
        raise _NoGoodValue("it is an array")
    if kind == ChannelType.STRING:
        return _text(data[0])
    if not math.isfinite(data[0]):
        raise _NoGoodValue("it is not a finite number")
    if kind in (ChannelType.FLOAT, ChannelType.DOUBLE):
        # The text of a 32-bit 0.1 is 0.1, while its 64-bit value is 0.10000000149.
        return float(str(data[0]))
    return int(data[0])


def _text(content: bytes) -> str:
    """The text in the form that a condition may have: one line of up to 1,024 bytes, with no `=` or `;`."""
    text = content.partition(b"\0")[0].decode(errors="replace")
    text = "".join(letter if letter.isprintable() and letter not in "=;" else " " for letter in text)
    text = text.encode()[:1024].decode(errors="ignore").strip()
    if not text:
        raise _NoGoodValue("it is empty")
    return text
