"""The `readout` appliance from Python: the results of its runs, and engines of your own.

    run = readout.open_run("runs/run-000042")
    events = run.table("events")
    mass = run.histogram("mass")

`python -m readout root` writes a run as a ROOT file, and `python -m readout epics` serves process variables.

An engine is a program that a `process` actor starts. Each batch is NumPy arrays over shared memory, which the
program edits in place. The arrays are overwritten when the loop asks for the next batch, so copy whatever is
to be kept.

    least = readout.param("least", 100)
    for batch in readout.batches():
        batch.hits.keep = batch.hits.charge >= least
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import MissingExtra, NotInRun, RunError, RunWarning
from ._extras import require

__all__ = [
    "MISSING",
    "Batch",
    "Events",
    "Histogram",
    "Hits",
    "MissingExtra",
    "NotInRun",
    "Run",
    "RunError",
    "RunWarning",
    "batches",
    "open_run",
    "param",
    "secret",
]

if TYPE_CHECKING:
    from ._batch import MISSING, Batch, Events, Hits
    from ._connection import batches, param, secret
    from ._runs.histogram import Histogram
    from ._runs.run import Run, open_run
else:
    # These names are imported on first use, since the Debian package can be installed without NumPy.
    _MODULES = {
        **dict.fromkeys(["MISSING", "Batch", "Events", "Hits"], "._batch"),
        **dict.fromkeys(["batches", "param", "secret"], "._connection"),
        **dict.fromkeys(["Run", "open_run"], "._runs.run"),
        "Histogram": "._runs.histogram",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'readout' has no attribute {name!r}")
        require(f"readout.{name}")
        globals()[name] = getattr(import_module(_MODULES[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
