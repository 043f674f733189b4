"""Reads a histogram's CSV files. They have only the bins that are not empty, so settings give the axes."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._errors import PartsDiffer, RunError
from .histogram import Axis, Histogram
from .journal import Settings
from .result_files import HISTOGRAM_ENGINES, HISTOGRAM_HEADING, ResultFile

_AXES_BY_HEADING = {HISTOGRAM_HEADING: 1, f"{HISTOGRAM_HEADING},y_low,y_high": 2}
_COUNT_COLUMN = 2
_EDGE_COLUMNS = [slice(0, 2), slice(3, 5)]
_SUM = "sum"
_FULL_SCALE = 8192
_DEFAULT_BINS = 256


@dataclass(frozen=True)
class _Definition:
    """The settings that decide what a histogram counts."""

    engine: str
    inputs: tuple[str, ...]
    channels: tuple[str, ...]
    is_of_charge: bool
    axes: tuple[Axis, ...]
    weight: str | None


@dataclass(frozen=True)
class SavedHistogram:
    """What an actor has saved."""

    main: Histogram
    """The histogram of expressions. For spectra of charge it is `sum`, or else that of all hits."""
    spectra: dict[str, Histogram]
    """The spectra of charge, by name. It is empty for a histogram of expressions."""


def read_histogram(
    actor: str, files: list[ResultFile], part: int | None, history: list[Settings]
) -> SavedHistogram:
    """Reads one part, or the sum of all if they have the same definition."""
    definitions = [_definition(each) for each in history if each.get("engine") in HISTOGRAM_ENGINES]
    parts = [
        _read_part(actor, file, _likely(definitions, file.number, len(files)), definitions)
        for file in (files if part is None else [files[part - 1]])
    ]
    definition, spectra, _ = parts[0]
    if len(parts) > 1 and not all(is_sure and other == definition for other, _, is_sure in parts):
        raise PartsDiffer(
            f"the settings of `{actor}` changed during the run, so its {len(files)} parts cannot be added. "
            f"Choose one, with part=1 to part={len(files)}"
        )
    for _, later, _ in parts[1:]:
        for name, spectrum in later.items():
            spectra[name] = spectra[name] + spectrum if name in spectra else spectrum
    empty = _empty(actor, definition)
    if definition.is_of_charge and definition.engine == "histogram":
        return SavedHistogram(replace(spectra.get(_SUM, empty), name=actor), spectra)
    return SavedHistogram(sum(spectra.values(), empty), spectra if definition.is_of_charge else {})


def _definition(settings: Settings) -> _Definition:
    given = {key: value for key, value in settings.items() if value is not None}

    def axis(title: str, prefix: str) -> Axis:
        low = float(given.get(f"{prefix}min", 0))
        high = float(given.get(f"{prefix}max", _FULL_SCALE))
        return Axis(title, given.get(f"{prefix}bins", _DEFAULT_BINS), low, high)

    x = axis(given.get("x", "charge"), "")
    return _Definition(
        engine=given["engine"],
        inputs=tuple(given.get("inputs", [])),
        channels=tuple(given.get("channels", [])),
        is_of_charge="x" not in given,
        axes=(x, axis(given["y"], "y_")) if "y" in given else (x,),
        weight=given.get("weight"),
    )


def _likely(definitions: list[_Definition], number: int, file_count: int) -> list[_Definition]:
    """The definition of the file of that number, if each change of the settings started one file."""
    return definitions[number - 1 : number] if len(definitions) == file_count else []


def _read_part(
    actor: str, file: ResultFile, likely: list[_Definition], definitions: list[_Definition]
) -> tuple[_Definition, dict[str, Histogram], bool]:
    """Returns the file's definition, its spectra, and whether no other definition can be the right one."""
    file.check()
    axis_count, rows = _read_rows(file.path)

    def fits(definition: _Definition) -> bool:
        return len(definition.axes) == axis_count and all(
            _indexes(definition.axes, spectrum) is not None for spectrum in rows.values()
        )

    fitting = list(filter(fits, likely)) or list(filter(fits, dict.fromkeys(definitions)))
    if not fitting:
        raise RunError(
            f"the bins in {file.path} are not those of any settings that `{actor}` had in this run"
        )
    definition = _either(fitting)
    spectra = {}
    for name, spectrum in rows.items():
        spectra[name] = _empty(name, definition)
        indexes = _indexes(definition.axes, spectrum)
        assert indexes is not None
        np.add.at(spectra[name].counts_with_flow, indexes, spectrum[:, _COUNT_COLUMN])
    return definition, spectra, len(fitting) == 1


def _either(definitions: list[_Definition]) -> _Definition:
    """The first definition, with the titles of all, as in `charge or hits`."""
    axes = tuple(
        replace(same[0], title=" or ".join(dict.fromkeys(axis.title for axis in same)))
        for same in zip(*(definition.axes for definition in definitions))
    )
    weights = dict.fromkeys(definition.weight or "1" for definition in definitions)
    weight = " or ".join(weights) if len(weights) > 1 else definitions[0].weight
    return replace(definitions[0], axes=axes, weight=weight)


def _empty(name: str, definition: _Definition) -> Histogram:
    counts = np.zeros([axis.bins + 2 for axis in definition.axes])
    return Histogram(name, definition.axes, definition.weight, counts)


def _read_rows(path: Path) -> tuple[int, dict[str, NDArray[np.float64]]]:
    """Returns the number of axes, and the numbers in the rows of each spectrum."""
    numbers: dict[str, array[float]] = defaultdict(lambda: array("d"))
    with path.open(encoding="ascii", errors="replace") as lines:
        axis_count = _AXES_BY_HEADING.get(lines.readline().rstrip("\n"))
        if axis_count is None:
            raise RunError(f"{path} does not start with the heading of a histogram")
        width = 2 * axis_count + 1
        for number, line in enumerate(lines, start=2):
            name, *cells = line.split(",")
            try:
                if len(cells) != width or not line.endswith("\n"):
                    raise ValueError
                numbers[name].extend(map(float, cells))
            except ValueError:
                raise RunError(f"line {number} of {path} is not a row of a histogram") from None
    return axis_count, {name: np.array(values).reshape(-1, width) for name, values in numbers.items()}


def _indexes(axes: tuple[Axis, ...], rows: NDArray[np.float64]) -> tuple[NDArray[np.intp], ...] | None:
    """Each row's place among the counts with flow, or None if some row's edges are not those of a bin."""
    indexes = []
    for axis, columns in zip(axes, _EDGE_COLUMNS):
        low, high = rows[:, columns].T
        edges = np.concatenate([[-np.inf], axis.edges, [np.inf]])
        # An edge may have been rounded differently by another release.
        tolerance = 1e-6 * (axis.max - axis.min) / axis.bins
        index = np.searchsorted(edges, low - tolerance).clip(0, axis.bins + 1)
        if not np.allclose([low, high], [edges[index], edges[index + 1]], rtol=0, atol=tolerance):
            return None
        indexes.append(index)
    return tuple(indexes)
