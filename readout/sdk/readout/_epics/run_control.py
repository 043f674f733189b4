"""Starts and stops runs when a client writes to `Start` or `Stop`, if that is allowed."""

import logging
from functools import partial

from . import variables
from .appliance import Appliance, ApplianceError
from .database import Database
from .variables import Reading, Severity

_log = logging.getLogger(__name__)


async def add_run_control(database: Database, appliance: Appliance, is_allowed: bool) -> None:
    async def carry_out(command: str) -> None:
        try:
            message = await appliance.change(f"/api/run/{command}", {})
        except ApplianceError as error:
            message = f"{command} failed: {error}"
            await database.publish(variables.CONTROL_MESSAGE, Reading(message, Severity.MAJOR))
            # The exception makes the client's write fail.
            raise ApplianceError(message, error.code) from None
        _log.info("%s: %s", command, message)
        await database.publish(variables.CONTROL_MESSAGE, Reading(message))

    for variable, command in [(variables.START, "start"), (variables.STOP, "stop")]:
        await database.add_command(variable, partial(carry_out, command) if is_allowed else None)
    message = "" if is_allowed else "run control is off: it needs --allow-control"
    await database.publish(variables.CONTROL_MESSAGE, Reading(message))
