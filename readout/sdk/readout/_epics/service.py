"""Runs the Channel Access server, the poller and the log of conditions until SIGINT or SIGTERM."""

import asyncio
import logging
import os
import signal

from caproto import CaprotoError
from caproto.asyncio.server import Context

from .._errors import UsageError
from .appliance import Appliance, ApplianceError
from .beacons import beacon_settings
from .condition_log import ConditionLog
from .database import Database
from .hall_variables import HallVariables
from .options import Options
from .poller import Poller
from .run_control import add_run_control

_log = logging.getLogger(__name__)


def serve(options: Options) -> None:
    os.environ.update(beacon_settings(os.environ))
    for handler in logging.getLogger().handlers:
        handler.addFilter(_shorten_caproto_errors)
    try:
        asyncio.run(_serve(options))
    except CaprotoError as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise UsageError(
            f"cannot serve: {error}{cause}. Check the EPICS_CA* environment variables"
        ) from error


async def _serve(options: Options) -> None:
    appliance = Appliance(options.host, options.port, options.token, options.timeout_s)
    database = Database(options.prefix)
    hall = HallVariables(options.conditions, options.period_s, options.timeout_s)
    condition_log = ConditionLog(appliance, options.period_s)
    poller = Poller(options, appliance, database, hall, condition_log)
    await poller.publish_start_values()
    await add_run_control(database, appliance, options.allows_control)
    server = Context(database.channels)

    async def announce(_library: object) -> None:
        control = "ANY client may start and stop runs" if options.allows_control else "run control is off"
        addresses = ", ".join(f"{interface}:{server.port}" for interface in server.interfaces)
        _log.info("serving %s* on %s; %s", options.prefix, addresses, control)

    work = asyncio.gather(
        server.run(startup_hook=announce), poller.poll(), hall.follow(), condition_log.amend_closed_runs()
    )
    for number in [signal.SIGINT, signal.SIGTERM]:
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    # If any task fails, the process ends. Clients then lose their connections, and keep no stale value.
    try:
        await work
    except asyncio.CancelledError:
        pass
    finally:
        await condition_log.finish()


def _shorten_caproto_errors(record: logging.LogRecord) -> bool:
    """Gives a refused write one line in place of a traceback, and drops beacons that nobody received."""
    error = record.exc_info[1] if record.exc_info else None
    if not record.name.startswith("caproto") or not isinstance(error, (CaprotoError, ApplianceError)):
        return True
    if isinstance(error.__cause__, ConnectionRefusedError) and "beacon" in record.getMessage():
        return False
    record.msg = str(error)
    record.args = None
    record.exc_info = None
    return True
