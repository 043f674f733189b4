"""A stand-in for the hall's own EPICS server. A write to HALL:SEVERITY sets the severity of HALL:CURRENT."""

from caproto import ChannelType
from caproto.server import PVGroup, pvproperty, run


class Hall(PVGroup):
    CURRENT = pvproperty(value=42.1, alarm_group="current")
    TARGET = pvproperty(value="LH2", dtype=ChannelType.ENUM, enum_strings=["empty", "LH2"])
    SEVERITY = pvproperty(value=0)

    @SEVERITY.putter
    async def SEVERITY(self, _channel, severity):
        await self.CURRENT.alarm.write(severity=severity)


async def announce(_library):
    print("serving", flush=True)


run(Hall(prefix="HALL:").pvdb, startup_hook=announce)
