"""Reads the visibilities of a Measurement Set through casacore."""

import math
import os
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from casacore.tables import table
from numpy.typing import NDArray

_LIGHT_M_PER_S = 299_792_458.0
_DAY_S = 86_400.0
_ROWS_PER_READ = 1 << 18
_VISIBILITY = np.dtype([("mjd", "<f8"), ("uvw", "<f8", 3), ("value", "<c8"), ("weight", "<f4")])

# The names of the codes in CORR_TYPE.
_CORRELATIONS = dict(enumerate(["I", "Q", "U", "V", "RR", "RL", "LR", "LL", "XX", "XY", "YX", "YY"], 1))
_FORMULAS: dict[str, list[dict[str, complex]]] = {
    "I": [{"RR": 0.5, "LL": 0.5}, {"XX": 0.5, "YY": 0.5}],
    "Q": [{"RL": 0.5, "LR": 0.5}, {"XX": 0.5, "YY": -0.5}],
    "U": [{"RL": -0.5j, "LR": 0.5j}, {"XY": 0.5, "YX": 0.5}],
    "V": [{"RR": 0.5, "LL": -0.5}, {"XY": -0.5j, "YX": 0.5j}],
}
# The FITS name and the equinox of each frame in which an image can be made.
_FRAMES = {"J2000": ("FK5", 2000.0), "ICRS": ("ICRS", None), "B1950": ("FK4", 1950.0)}


class _Refusal(LookupError):
    """The set lacks what was asked for."""


@dataclass
class Selection:
    path: str
    stokes: str
    field: str | None
    # The first and the last, counted from 0 through all the spectral windows.
    channels: list[int] | None
    mjd: list[float]


@dataclass
class _Description:
    """The wanted part of the rows that have one DATA_DESC_ID."""

    channels: range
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
            descriptions.append(_Description(channels, hz[channels.start : channels.stop], names))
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

    def read(self, first: int, count: int) -> tuple[dict[str, int], NDArray[Any]]:
        """Returns the counts of the chosen samples in some rows, and those that can be used, by time."""
        counts = {"flagged": 0, "autocorrelations": 0}
        parts = [np.empty(0, _VISIBILITY)]
        # Only the rows of one description are sure to have arrays of one shape.
        ids = self._main.getcol("DATA_DESC_ID", first, count)
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(ids)) + 1).tolist(), count]):
            parts.append(self._read_alike(first + start, end - start, self._descriptions[ids[start]], counts))
        found = np.concatenate(parts)
        return counts | {"used": len(found)}, found[np.argsort(found["mjd"], kind="stable")]

    def _read_alike(
        self, first: int, count: int, description: _Description, counts: dict[str, int]
    ) -> NDArray[Any]:
        def column(name: str) -> Any:
            return self._main.getcol(name, first, count)

        mjd = column("TIME") / _DAY_S
        earliest, end = self._selection.mjd
        is_chosen = (column("FIELD_ID") == self._field) & (earliest <= mjd) & (mjd < end)
        if not (is_chosen.any() and description.channels):
            return np.empty(0, _VISIBILITY)
        is_cross = is_chosen & (column("ANTENNA1") != column("ANTENNA2"))
        indices, coefficients = _terms(self._selection.stokes, description.correlations)

        def samples(name: str) -> Any:
            corners = (
                [description.channels[0], 0],
                [description.channels[-1], len(description.correlations) - 1],
            )
            return self._main.getcolslice(name, *corners, startrow=first, nrow=count)[..., indices]

        flags = samples("FLAG")
        if self._has_weight_spectrum and self._main.iscelldefined("WEIGHT_SPECTRUM", first):
            weights = samples("WEIGHT_SPECTRUM")
        else:
            weights = np.broadcast_to(column("WEIGHT")[:, np.newaxis, indices], flags.shape)
        uvw = column("UVW")
        with np.errstate(all="ignore"):
            value = (samples(self._column) @ coefficients).astype(np.complex64)
            weight = (1 / (abs(coefficients) ** 2 / weights).sum(axis=-1)).astype(np.float32)
        is_good = (~flags & (weights > 0) & np.isfinite(weights)).all(axis=-1)
        is_good &= np.isfinite(value) & np.isfinite(weight) & (weight >= np.finfo(np.float32).tiny)
        is_good &= (is_cross & ~column("FLAG_ROW") & np.isfinite(uvw).all(axis=1))[:, np.newaxis]

        rows, channels = np.nonzero(is_good)
        counts["autocorrelations"] += int((is_chosen & ~is_cross).sum()) * len(description.hz)
        counts["flagged"] += int(is_cross.sum()) * len(description.hz) - len(rows)
        found = np.empty(len(rows), _VISIBILITY)
        found["mjd"] = mjd[rows]
        found["uvw"] = uvw[rows] * (description.hz[channels] / _LIGHT_M_PER_S)[:, np.newaxis]
        found["value"] = value[is_good]
        found["weight"] = weight[is_good]
        return found


def _terms(stokes: str, correlations: list[str]) -> tuple[list[int], NDArray[np.complex128]]:
    """Returns the indices of the correlations that form a Stokes parameter, and their coefficients."""
    itself: dict[str, complex] = {stokes: 1}
    for formula in [itself, *_FORMULAS.get(stokes, [])]:
        if all(name in correlations for name in formula):
            return [correlations.index(name) for name in formula], np.array([*formula.values()], complex)
    raise _Refusal(
        f"Stokes {stokes} cannot be formed, since it holds only {', '.join(correlations)}; "
        "choose from that with --stokes (stokes in a graph)"
    )
