"""Writes all of a run's tables and histograms, and its manifest, into one ROOT file."""

import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import uproot

from .._batch import MISSING
from .._errors import PartsDiffer, RunError
from .._runs.manifest import MANIFEST
from .._runs.run import Run
from .histogram import to_root
from .output_file import check_output, replacing
from .tree import write_tree

_log = logging.getLogger(__name__)

_Result = TypeVar("_Result")


def export(run: Run, output: Path) -> None:
    path = check_output(output, run.path)
    for reason in run._absent_results().values():
        _log.warning("%s", reason)
    if not run.tables and not run.histograms:
        raise RunError(f"{run.path} has no table and no histogram. `readout replay --config` can make some")
    with replacing(path) as file:
        # No actor's name has a dot, so this name and those of parts and spectra are free.
        file[MANIFEST] = json.dumps(run.manifest, indent=2)
        for actor in run.tables:
            _write_table(file, run, actor)
        for actor in run.histograms:
            _write_histogram(file, run, actor)
    _log.info("wrote %s", output)


def _write_table(file: uproot.WritableDirectory, run: Run, actor: str) -> None:
    read = partial(run._open_table, actor, None)
    for name, title, table in _read(run, actor, len(run._tables[actor]), read):
        if not table.schema.names:
            _log.warning("`%s` is left out: its file is empty", name)
            continue
        rows, missing = write_tree(file, name, title, table)
        _log.info("%s: TTree, %d rows", name, rows)
        for column, count in missing.items():
            _log.warning("`%s` of `%s` is missing in %d rows, where it is %d", column, name, count, MISSING)


def _write_histogram(file: uproot.WritableDirectory, run: Run, actor: str) -> None:
    read = partial(run._read_histogram, actor)
    for name, title, saved in _read(run, actor, len(run._histograms[actor]), read):
        if actor in run.tables:
            # The actor's engine was replaced during the run.
            name += ".histogram"
        file[name] = to_root(saved.main, title)
        _log.info("%s: TH%dD, total %.15g", name, len(saved.main.axes), saved.main.total)
        if saved.main.weight:
            _log.warning("`%s` has weights, so ROOT's errors and number of entries do not hold for it", name)
        if saved.spectra:
            spectra = {key: to_root(spectrum, f"{key} in {title}") for key, spectrum in saved.spectra.items()}
            file.mkdir(f"{name}.spectra").update(spectra)
            _log.info("%s.spectra: %d TH1D", name, len(spectra))


def _read(
    run: Run, actor: str, count: int, read: Callable[[int | None], _Result]
) -> list[tuple[str, str, _Result]]:
    """Reads a result as one or, if its `count` parts differ, part by part. Each has a name and a title."""
    title = f"{actor} of {run.title}"
    try:
        return [(actor, title, read(None))]
    except PartsDiffer:
        names = [actor, *(f"{actor}.{part}" for part in range(2, count + 1))]
    _log.warning(
        "`%s` changed during the run, so its parts are written separately: %s", actor, ", ".join(names)
    )
    return [
        (name, f"{title}, part {part} of {count}", read(part)) for part, name in enumerate(names, start=1)
    ]
