"""Works out each process variable's value and severity from the appliance's status."""

import math
from collections.abc import Iterable
from typing import Any

from . import variables
from .appliance import Status
from .rates import Rates
from .variables import Reading, Severity, Variable

Readings = dict[Variable, Reading]
Alarm = dict[str, Any]

_LINE_COUNTERS = ["fired", "kept", "accidental"]


def read_status(status: Status, rates: Rates, alarm_kinds: Iterable[str]) -> Readings:
    """A variable's severity is that of the appliance's own alarms about it, so the two never disagree."""
    active = [alarm for alarm in status["alarms"] if alarm["active"]]
    readings = _of_run(status, active) | _of_rates(status, rates, active) | _of_alarms(status, active)
    for kind in alarm_kinds:
        severity = _worst(active, kind)
        readings[variables.of_alarm(kind)] = Reading(int(severity), severity)
    if disk := status.get("disk"):
        readings[variables.DISK_FREE] = Reading(disk["free_bytes"] / 2**30, _worst(active, "disk:filling"))
    return readings


def active_alarm_kinds(status: Status) -> set[str]:
    return {alarm["id"].partition(":")[0] for alarm in status["alarms"] if alarm["active"]}


def _severity(alarm: Alarm) -> Severity:
    return Severity.MINOR if alarm["level"] == "warning" else Severity.MAJOR


def _worst(active: list[Alarm], *kinds: str) -> Severity:
    starts = tuple(f"{kind}:" for kind in kinds)
    chosen = [alarm for alarm in active if f"{alarm['id']}:".startswith(starts)]
    return max(map(_severity, chosen), default=Severity.NO_ALARM)


def _of_run(status: Status, active: list[Alarm]) -> Readings:
    run = status["open_runs"][0] if status["open_runs"] else {}
    state = "Opening" if status.get("opening") else "Running" if run else "Stopped"
    severity = _worst(active, "silence", "not-recording", "stalled")
    return {
        variables.RUN_STATE: Reading(variables.RUN_STATE.states.index(state), severity),
        variables.RUN_NUMBER: Reading(run.get("run") or 0),
        variables.CODA_RUN: Reading(run.get("coda_run") or 0),
        variables.RUN_SECONDS: Reading(run.get("seconds") or 0),
    }


def _of_rates(status: Status, rates: Rates, active: list[Alarm]) -> Readings:
    actors = status["actors"]
    received = [
        ("actors", actor, "bytes", backend) for actor in actors for backend in actors[actor].get("bytes", {})
    ]
    frames_lost = rates.of("frames", "lost") + rates.of("frames", "partial")
    live_time = status["live_time"]["recent"]
    readings = {
        variables.FRAME_RATE: Reading(
            rates.of("frames", "complete"), _worst(active, "silence", "missing-link")
        ),
        variables.LOST_FRAME_RATE: Reading(frames_lost, _worst(active, "frames-lost", "packets-dropped")),
        variables.HIT_RATE: Reading(rates.of("hits", "decoded")),
        variables.EVENT_RATE: Reading(rates.of("events", "found")),
        variables.TRIGGER_RATE: Reading(sum(rates.of("actors", actor, "triggers") for actor in actors)),
        variables.DATA_RATE: Reading(sum(rates.of(*name) for name in received) / 1e6),
        variables.LIVE_TIME: Reading(
            math.nan if live_time is None else 100 * live_time,
            _worst(active, "silence", "frames-lost", "shedding", "not-recording"),
        ),
    }
    for actor, counters in actors.items():
        for line in counters.get("lines", {}):
            for counter in _LINE_COUNTERS:
                rate = rates.of("actors", actor, "lines", line, counter)
                readings[variables.of_line(actor, line, counter)] = Reading(
                    rate, _worst(active, f"actor-down:{actor}")
                )
    return readings if rates.are_known else dict.fromkeys(readings, Reading(math.nan, Severity.INVALID))


def _of_alarms(status: Status, active: list[Alarm]) -> Readings:
    worst = max(active, key=_severity, default=None)
    severity = _severity(worst) if worst else Severity.NO_ALARM
    unseen = sum(not alarm["seen"] for alarm in status["alarms"])
    return {
        variables.ALARM_LEVEL: Reading(int(severity), severity),
        variables.ALARM_COUNT: Reading(len(active), severity),
        variables.ALARM_UNSEEN: Reading(unseen, Severity.MINOR if unseen else Severity.NO_ALARM),
        variables.ALARM_TEXT: Reading(worst["text"] if worst else "", severity),
    }
