"""Follows the runs, and amends each with its values of the logged variables once it has closed."""

import asyncio
import logging
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass

from .appliance import Appliance, ApplianceError, Status
from .run_conditions import RunConditions
from .variables import Value

_log = logging.getLogger(__name__)

# A run's manifest is closed a little after the run has left the status, so a refusal is not final at once.
_REFUSAL_LIMIT_S = 60.0


@dataclass
class _ClosedRun:
    conditions: RunConditions
    refused_at_s: float | None = None
    fault: str | None = None


class ConditionLog:
    def __init__(self, appliance: Appliance, period_s: float) -> None:
        self._appliance = appliance
        self._period_s = period_s
        self._open: dict[int, RunConditions] = {}
        self._closed: dict[int, _ClosedRun] = {}
        self._ages: dict[int, int] = {}
        self._sampled_at_s: float | None = None
        self.has_lost_values = False

    @property
    def pending_runs(self) -> int:
        return len(self._closed)

    @property
    def is_failing(self) -> bool:
        return any(run.fault for run in self._closed.values())

    def sample(self, time_s: float, status: Status, values: Mapping[str, Value | None]) -> None:
        """Counts `values` for each run that is open in `status`."""
        if not values:
            return
        elapsed_s = self._period_s if self._sampled_at_s is None else time_s - self._sampled_at_s
        self._sampled_at_s = time_s
        # After a longer gap, the sample stands for one period, and the rest counts as not valid.
        seconds = elapsed_s if elapsed_s <= 2 * self._period_s + 1 else self._period_s
        ages = {run["run"]: run["seconds"] for run in status["open_runs"] if run["run"] is not None}
        for number in sorted(self._open.keys() - ages.keys()):
            self._closed[number] = _ClosedRun(self._open.pop(number))
        for number, age_s in ages.items():
            if number in self._closed or age_s < self._ages.get(number, 0):
                self._give_up_earlier_run(number)
            if number in self._open:
                self._open[number].add_unseen(elapsed_s - seconds)
            else:
                self._open[number] = RunConditions(unseen_s=max(0.0, age_s - seconds))
            self._open[number].add(values, seconds)
        self._ages = ages

    def _give_up_earlier_run(self, number: int) -> None:
        """A number comes twice if the appliance has restarted with another directory of runs."""
        earlier = self._open.pop(number, None) or self._closed.pop(number).conditions
        self.has_lost_values = True
        _report_unsaved(number, earlier)

    async def amend_closed_runs(self) -> None:
        while True:
            for number, run in list(self._closed.items()):
                await self._amend(number, run)
            await asyncio.sleep(self._period_s)

    async def _amend(self, number: int, run: _ClosedRun) -> None:
        body = {"run": number, "conditions": run.conditions.as_conditions()}
        try:
            await self._appliance.change("/api/run/amend", body, is_quick=True)
        except ApplianceError as error:
            if error.code is not None and run.refused_at_s is None:
                run.refused_at_s = time.monotonic()
                return
            if run.fault != str(error):
                _log.warning("run %d does not have its conditions yet: %s", number, error)
            run.fault = str(error)
            if error.code is None or time.monotonic() - (run.refused_at_s or 0) < _REFUSAL_LIMIT_S:
                return
            self.has_lost_values = True
            _report_unsaved(number, run.conditions)
        else:
            _log.info("run %d has its conditions: %s", number, _as_text(run.conditions))
        self._closed.pop(number, None)

    async def finish(self) -> None:
        """Tries once more to amend each run, and logs the values that could not be saved."""
        runs = {number: run.conditions for number, run in self._closed.items()} | self._open
        is_in_touch = True
        for number, conditions in runs.items():
            if is_in_touch:
                try:
                    body = {"run": number, "conditions": conditions.as_conditions()}
                    await self._appliance.change("/api/run/amend", body, is_quick=True)
                    continue
                except ApplianceError as error:
                    is_in_touch = error.code is not None
            _report_unsaved(number, conditions)


def _as_text(conditions: RunConditions) -> str:
    return "; ".join(f"{name}={value}" for name, value in conditions.as_conditions().items())


def _report_unsaved(number: int, conditions: RunConditions) -> None:
    command = shlex.join(["readout", "amend", f"run-{number:06}", "--condition", _as_text(conditions)])
    _log.error("run %d does NOT have its conditions. Once it is closed, run beside it: %s", number, command)
