"""Reads the visibilities of a Measurement Set through casacore."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from casacore.tables import table
from numpy.typing import NDArray

_LIGHT_M_PER_S = 299_792_458.0
_DAY_S = 86_400.0
_ROWS_PER_READ = 1 << 18
_SAMPLE = np.dtype([("value", "<c8"), ("weight", "<f4")])

# The names of the codes in CORR_TYPE.
_CORRELATIONS = dict(enumerate(["I", "Q", "U", "V", "RR", "RL", "LR", "LL", "XX", "XY", "YX", "YY"], 1))
# The FITS name and the equinox of each frame in which an image can be made.
_FRAMES = {"J2000": ("FK5", 2000.0), "ICRS": ("ICRS", None), "B1950": ("FK4", 1950.0)}


class _Refusal(LookupError):
    """The set lacks what was asked for."""


@dataclass
class Selection:
    path: str
    stokes: str
    # The ways to form it: each correlation's name, with the real and imaginary parts of its coefficient.
    formulas: list[list[tuple[str, list[float]]]]
    field: str | None
    # The first and the last, counted from 0 through all the spectral windows.
    channels: list[int] | None
    mjd: list[float]


@dataclass
class _Description:
    """The wanted part of the rows that have one DATA_DESC_ID."""

    channels: range
    all_channels: int
    hz: NDArray[np.float64]
    correlations: list[str]


class MeasurementSet:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._main = self._open("")
        columns = self._main.colnames()
        self._column = "CORRECTED_DATA" if "CORRECTED_DATA" in columns else "DATA"
        if self._column not in columns or self._main.nrows() == 0:
            raise _Refusal("it has no visibilities")
        self._has_weight_spectrum = "WEIGHT_SPECTRUM" in columns
        self._descriptions = self._read_descriptions()
        self._fields = self._open("FIELD")
        self._field = self._choose_field()

    def _open(self, subtable: str) -> Any:
        # Taking no lock leaves the set unchanged, and lets a read-only one be opened.
        return table(os.path.join(self._selection.path, subtable), ack=False, lockoptions="autonoread")

    def _read_descriptions(self) -> list[_Description]:
        windows, polarisations = self._open("SPECTRAL_WINDOW"), self._open("POLARIZATION")
        starts = np.concatenate([[0], np.cumsum(windows.getcol("NUM_CHAN"))]).tolist()
        first, last = self._selection.channels or [0, starts[-1] - 1]
        if last >= starts[-1]:
            raise _Refusal(f"its channels are 0 to {starts[-1] - 1}")
        descriptions = []
        for row in self._open("DATA_DESCRIPTION"):
            window = row["SPECTRAL_WINDOW_ID"]
            hz = windows.getcell("CHAN_FREQ", window)
            channels = range(len(hz))[max(0, first - starts[window]) : max(0, last + 1 - starts[window])]
            codes = polarisations.getcell("CORR_TYPE", row["POLARIZATION_ID"])
            names = [_CORRELATIONS.get(code, f"the code {code}") for code in codes]
            descriptions.append(_Description(channels, len(hz), hz[channels.start : channels.stop], names))
        return descriptions

    def _choose_field(self) -> int:
        rows = self._main.nrows()
        observed: set[int] = set()
        for first in range(0, rows, _ROWS_PER_READ):
            ids = self._main.getcol("FIELD_ID", first, min(_ROWS_PER_READ, rows - first))
            observed.update(np.unique(ids).tolist())
        names = {number: self._fields.getcell("NAME", number) for number in sorted(observed)}
        wanted = self._selection.field
        if wanted is None:
            found = list(names)
        else:
            found = [number for number, name in names.items() if name.lower() == wanted.strip().lower()]
            found = found or [number for number in names if str(number) == wanted.strip()]
        if len(found) != 1:
            why = "several fields" if found else f"no field `{wanted}`"
            listed = ", ".join(f"{number} `{name}`" for number, name in names.items())
            raise _Refusal(f"it has {why}; choose one with --field (field in a graph), from {listed}")
        return found[0]

    def _frame(self) -> tuple[str, float | None]:
        info = self._fields.getcolkeyword("PHASE_DIR", "MEASINFO")
        name = info.get("Ref")
        if "VarRefCol" in info:
            name = self._fields.getcell(info["VarRefCol"], self._field)
            name = dict(zip(info.get("TabRefCodes", []), info.get("TabRefTypes", []))).get(name, name)
        if name not in _FRAMES:
            raise _Refusal(f"its phase centre is in the frame {name}, and not in {', '.join(_FRAMES)}")
        return _FRAMES[name]

    def describe(self) -> dict[str, Any]:
        frame, equinox = self._frame()
        ra, dec = map(math.degrees, self._fields.getcell("PHASE_DIR", self._field)[0])
        keywords = self._main.getcolkeywords(self._column)
        return {
            "rows": self._main.nrows(),
            "channels": max(len(description.hz) for description in self._descriptions),
            "column": self._column,
            "unit": keywords.get("UNIT") or "".join(keywords.get("QuantumUnits", [])[:1]),
            "object": self._fields.getcell("NAME", self._field),
            "centre_deg": [ra % 360, dec],
            "equinox": equinox,
            "frame": frame,
        }

    def read(
        self, start: int, end: int, beyond: list[float] | None
    ) -> tuple[dict[str, Any], list[NDArray[Any]]]:
        """Returns the counts of some rows, and their chosen cross-correlations in blocks.

        A block is three arrays: the frequencies, each row's date and baseline in seconds, and each sample's
        value and weight. A flagged sample has the weight 0. With `beyond`, only those rows are wanted that are
        before its first number, or whose u² + v² in wavelengths may exceed its second.
        """

        def column(name: str) -> Any:
            return self._main.getcol(name, start, end - start)

        rows = np.column_stack([column("TIME") / _DAY_S, column("UVW") / _LIGHT_M_PER_S]).astype("<f8")
        mjd, u, v, _ = rows.T
        earliest, too_late = self._selection.mjd
        is_chosen = (column("FIELD_ID") == self._field) & (earliest <= mjd) & (mjd < too_late)
        is_cross = column("ANTENNA1") != column("ANTENNA2")
        is_usable = ~column("FLAG_ROW") & np.isfinite(rows).all(axis=1)
        ids = column("DATA_DESC_ID")
        counts: dict[str, Any] = {"is_any_chosen": False, "autocorrelations": 0, "blocks": []}
        arrays = []
        for number in np.unique(ids[is_chosen]):
            description = self._descriptions[number]
            if not description.channels:
                continue
            is_alike = is_chosen & (ids == number)
            counts["is_any_chosen"] = True
            counts["autocorrelations"] += int((is_alike & ~is_cross).sum()) * len(description.hz)
            is_wanted = is_alike & is_cross
            if beyond:
                is_wanted &= (mjd < beyond[0]) | ((u * u + v * v) * description.hz.max() ** 2 > beyond[1])
            if is_wanted.any():
                samples = self._read_samples(start + np.flatnonzero(is_wanted), description)
                samples["weight"][~is_usable[is_wanted]] = 0
                counts["blocks"].append(samples.shape)
                arrays += [description.hz.astype("<f8"), rows[is_wanted], samples]
        return counts, arrays

    def _read_samples(self, rows: NDArray[np.intp], description: _Description) -> NDArray[Any]:
        """Forms the Stokes parameter in some rows of one description, whose arrays have one shape."""
        terms = _terms(self._selection, description.correlations)
        chosen = self._main.selectrows(rows)
        channels = description.channels

        def array(name: str) -> Any:
            # Whole cells are read much faster than slices of them.
            if len(channels) == description.all_channels:
                return chosen.getcol(name)
            return chosen.getcolslice(
                name, [channels[0], 0], [channels[-1], len(description.correlations) - 1]
            )

        values, flags = array(self._column), array("FLAG")
        if self._has_weight_spectrum and chosen.iscelldefined("WEIGHT_SPECTRUM", 0):
            weights = array("WEIGHT_SPECTRUM")
        else:
            weights = chosen.getcol("WEIGHT")[:, np.newaxis, :]
        samples = np.empty(values.shape[:2], _SAMPLE)
        with np.errstate(all="ignore"):
            samples["value"] = sum(coefficient * values[..., index] for index, coefficient in terms)
            variance = sum(abs(coefficient) ** 2 / weights[..., index] for index, coefficient in terms)
            weight = np.reciprocal(variance)
        for index, _ in terms:
            is_good = ~flags[..., index] & (weights[..., index] > 0) & (weights[..., index] < np.inf)
            weight = np.where(is_good, weight, 0)
        samples["weight"] = weight
        return samples


def _terms(selection: Selection, correlations: list[str]) -> list[tuple[int, complex]]:
    """Returns the index of each correlation that forms the Stokes parameter, with its coefficient."""
    for formula in selection.formulas:
        if all(name in correlations for name, _ in formula):
            return [(correlations.index(name), complex(*parts)) for name, parts in formula]
    raise _Refusal(
        f"Stokes {selection.stokes} cannot be formed, since it holds only {', '.join(correlations)}; "
        "choose from that with --stokes (stokes in a graph)"
    )
