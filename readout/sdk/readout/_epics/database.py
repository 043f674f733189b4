"""The process variables as caproto serves them. A variable is added when it first has a value."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from caproto import AccessRights, AlarmStatus, ChannelType, SkipWrite
from caproto.server import PVSpec

from .variables import Reading, Severity, Value, Variable

_TEXT_BYTES = 1024
_DESCRIPTION_BYTES = 39


class Database:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.channels: dict[str, Any] = {}
        """What caproto's server looks names up in."""
        self._published: dict[Variable, tuple[str, Severity, int]] = {}

    async def add_command(self, variable: Variable, carry_out: Callable[[], Awaitable[None]] | None) -> None:
        """A write of 1 calls `carry_out`, and the value stays 0. With None, clients may not write."""

        async def put(_channel: Any, state: str) -> Any:
            if carry_out and state != variable.states[0]:
                await carry_out()
            return SkipWrite

        await self._add(variable, put if carry_out else None)
        await self.publish(variable, Reading(0))

    async def publish(self, variable: Variable, reading: Reading) -> None:
        status = {Severity.NO_ALARM: AlarmStatus.NO_ALARM, Severity.INVALID: AlarmStatus.UDF}
        value = _encode(variable, reading.value)
        await self._write(variable, value, reading.severity, status.get(reading.severity, AlarmStatus.STATE))

    async def invalidate(self, variable: Variable, *, is_out_of_touch: bool) -> None:
        """A real becomes NaN. Any other variable keeps its last value."""
        value = math.nan if variable.record == "ai" else (await self._channel(variable)).value
        status = AlarmStatus.COMM if is_out_of_touch else AlarmStatus.UDF
        await self._write(variable, value, Severity.INVALID, status)

    async def _write(self, variable: Variable, value: Value, severity: Severity, status: int) -> None:
        # NaN differs from itself, and its text does not.
        content = (repr(value), severity, status)
        if self._published.get(variable) == content:
            return
        self._published[variable] = content
        channel = await self._channel(variable)
        await channel.write(
            value, severity=int(severity), status=status, timestamp=time.time(), verify_value=False
        )

    async def _channel(self, variable: Variable) -> Any:
        if self._prefix + variable.name not in self.channels:
            await self._add(variable, None)
        return self.channels[self._prefix + variable.name]

    async def _add(self, variable: Variable, put: Callable[[Any, str], Awaitable[Any]] | None) -> None:
        name = self._prefix + variable.name
        channel = PVSpec(
            name=name,
            record=variable.record,
            doc=variable.description[:_DESCRIPTION_BYTES],
            put=put,
            read_only=put is None,
            **_type_of(variable),
        ).create()
        if variable.units:
            await channel.fields["EGU"].write(variable.units)
        # A client could otherwise change a record's fields, and through some of them its value.
        for field in channel.fields.values():
            field.check_access = lambda _host, _user: AccessRights.READ
        self.channels[name] = channel


def _type_of(variable: Variable) -> dict[str, Any]:
    if variable.states:
        return {
            "dtype": ChannelType.ENUM,
            "value": variable.states[0],
            "cls_kwargs": {"enum_strings": variable.states},
        }
    if variable.record == "waveform":
        return {
            "dtype": str,
            "value": "",
            "max_length": _TEXT_BYTES,
            "cls_kwargs": {"string_encoding": "utf-8"},
        }
    if variable.record == "longin":
        return {"dtype": int, "value": 0, "cls_kwargs": {"units": variable.units}}
    return {"dtype": float, "value": math.nan, "cls_kwargs": {"units": variable.units, "precision": 2}}


def _encode(variable: Variable, value: Value) -> Value:
    if isinstance(value, str):
        # A C client reads up to the first zero byte.
        return value.encode()[: _TEXT_BYTES - 1].decode(errors="ignore") + "\0"
    if variable.states:
        return variable.states[int(value)]
    return float(value) if variable.record == "ai" else int(value)
