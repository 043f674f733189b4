"""Asks the appliance for its status again and again, and keeps the process variables up to date."""

import asyncio
import logging
import time

from . import variables
from .appliance import Appliance, ApplianceError
from .condition_log import ConditionLog
from .database import Database
from .hall_variables import HallVariables
from .options import Options
from .rates import Rates
from .readings import Readings, active_alarm_kinds, read_status
from .variables import Reading, Severity

_log = logging.getLogger(__name__)


class Poller:
    def __init__(
        self,
        options: Options,
        appliance: Appliance,
        database: Database,
        hall: HallVariables,
        log: ConditionLog,
    ) -> None:
        self._options = options
        self._appliance = appliance
        self._database = database
        self._hall = hall
        self._condition_log = log
        self._rates = Rates()
        self._alarm_kinds = {*variables.DEFAULT_ALARM_KINDS, *options.alarms}
        self._of_appliance = {*variables.OF_APPLIANCE, *map(variables.of_alarm, self._alarm_kinds)}
        self._fault: str | None = "it has not been asked yet"
        self._updates = 0
        self._is_change_refused = False

    async def publish_start_values(self) -> None:
        await self._publish({})

    async def poll(self) -> None:
        while True:
            await self._publish(await self._read())
            await asyncio.sleep(self._options.period_s)

    async def _read(self) -> Readings:
        """Returns no readings if the appliance is out of touch."""
        try:
            status = await self._appliance.status()
        except ApplianceError as error:
            if self._fault != str(error):
                _log.warning("the appliance at %s is out of touch: %s", self._appliance, error)
            self._fault = str(error)
            self._rates.clear()
            return {}
        now_s = time.monotonic()
        self._rates.add(now_s, status)
        self._condition_log.sample(now_s, status, self._hall.values)
        self._alarm_kinds |= active_alarm_kinds(status)
        if self._fault:
            _log.info("the appliance at %s answers", self._appliance)
            self._fault = None
            await self._check_token()
        return read_status(status, self._rates, self._alarm_kinds)

    async def _check_token(self) -> None:
        """Reports a wrong token now, and not only at the end of the first run."""
        self._is_change_refused = False
        if not self._options.allows_control and not self._options.conditions:
            return
        try:
            # With no run named, the appliance checks the token and changes nothing.
            await self._appliance.change("/api/run/amend", {}, is_quick=True)
        except ApplianceError as error:
            if error.lacks_token:
                self._is_change_refused = True
                _log.error("the appliance will refuse run control and conditions: %s", error)

    async def _publish(self, readings: Readings) -> None:
        self._of_appliance.update(readings)
        for variable in self._of_appliance - readings.keys():
            await self._database.invalidate(variable, is_out_of_touch=self._fault is not None)
        for variable, reading in (readings | self._own_readings()).items():
            await self._database.publish(variable, reading)

    def _own_readings(self) -> Readings:
        self._updates += 1
        log = self._condition_log
        invalid = sum(value is None for value in self._hall.values.values())
        is_failing = (
            log.is_failing or log.has_lost_values or (self._is_change_refused and bool(self._hall.values))
        )
        return {
            variables.CONNECTED: Reading(0, Severity.MAJOR) if self._fault else Reading(1),
            variables.HEARTBEAT: Reading(self._updates % 2**31),
            variables.CONDITIONS_INVALID: Reading(invalid, Severity.MINOR if invalid else Severity.NO_ALARM),
            variables.CONDITIONS_PENDING: Reading(
                log.pending_runs, Severity.MAJOR if is_failing else Severity.NO_ALARM
            ),
        }
