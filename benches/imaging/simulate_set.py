"""Writes sky.ms, a Measurement Set of an array like ASKAP's core, and the arrays that run_ducc0.py reads.

Usage: simulate_set.py TIMES CHANNELS

It has 36 antennas within 2.3 km, which follow one field for eight hours at about 1 GHz.
"""

import sys

import numpy as np
from casacore import tables

LIGHT_SPEED = 299_792_458
ANTENNAS, LATITUDE, DECLINATION = 36, np.radians(-26.7), np.radians(-50)
# Each source's flux, and its distance east and north of the phase centre in degrees.
SOURCES = [(2.0, 0.05, -0.1), (1.0, -0.2, 0.15), (1.5, 2.0, 1.7)]

times, channels = map(int, sys.argv[1:])
random = np.random.default_rng(1)
places = 1150 * random.random(ANTENNAS) * np.exp(2j * np.pi * random.random(ANTENNAS))
antennas = np.column_stack([-np.sin(LATITUDE) * places.imag, places.real, np.cos(LATITUDE) * places.imag])
first, second = np.triu_indices(ANTENNAS, 1)
x, y, z = (antennas[second] - antennas[first]).T
hour = np.radians(np.linspace(-60, 60, times))[:, None]
along = x * np.cos(hour) - y * np.sin(hour)
sin, cos = np.sin(DECLINATION), np.cos(DECLINATION)
uvw = np.stack([x * np.sin(hour) + y * np.cos(hour), z * cos - along * sin, along * cos + z * sin], axis=-1)
uvw = uvw.reshape(-1, 3)
hz = np.linspace(0.9e9, 1e9, channels)
value = np.zeros((len(uvw), channels), np.complex64)
for flux, *degrees in SOURCES:
    east, north = np.radians(degrees)
    metres = uvw @ [east, north, np.sqrt(1 - east**2 - north**2) - 1]
    value += flux * np.exp(2j * np.pi * np.outer(metres, hz / LIGHT_SPEED))
hz.tofile("hz")
(uvw / LIGHT_SPEED).tofile("uvw")
np.stack([value.real, value.imag, np.ones(value.shape)], axis=-1).tofile("samples")


def fill(table, rows, **columns):
    table.addrows(rows)
    for name, values in columns.items():
        table.putcol(name, np.asarray(values))
    table.close()


def subtable(name):
    return tables.table(f"sky.ms/{name}", readonly=False, ack=False)


rows, shape = len(uvw), [channels, 2]
arrays = [
    tables.makearrcoldesc(
        name, zero, shape=shape, valuetype=kind, datamanagertype="TiledColumnStMan", datamanagergroup=name
    )
    for name, zero, kind in [("DATA", 0j, "complex"), ("FLAG", False, "boolean")]
]
fill(
    tables.default_ms("sky.ms", tables.maketabdesc(arrays)),
    rows,
    TIME=60_000 * 86_400.0 + np.repeat(hour.ravel() * 43_200 / np.pi, len(first)),
    ANTENNA1=np.tile(first, times),
    ANTENNA2=np.tile(second, times),
    UVW=uvw,
    DATA=np.stack([value, value], axis=-1),
    FLAG=np.zeros([rows, *shape], bool),
    WEIGHT=np.ones((rows, 2)),
    SIGMA=np.ones((rows, 2)),
)
widths = [np.full(channels, 1e8 / channels)]
fill(
    subtable("SPECTRAL_WINDOW"),
    1,
    NUM_CHAN=[channels],
    CHAN_FREQ=[hz],
    CHAN_WIDTH=widths,
    EFFECTIVE_BW=widths,
)
fill(subtable("POLARIZATION"), 1, NUM_CORR=[2], CORR_TYPE=[[9, 12]])
fill(subtable("DATA_DESCRIPTION"), 1)
fill(
    subtable("FIELD"),
    1,
    **{f"{name}_DIR": [[[1.0, DECLINATION]]] for name in ["PHASE", "DELAY", "REFERENCE"]},
)
fill(
    subtable("ANTENNA"),
    ANTENNAS,
    POSITION=antennas + 6.37e6 * np.array([np.cos(LATITUDE), 0, np.sin(LATITUDE)]),
)
fill(subtable("OBSERVATION"), 1, TELESCOPE_NAME=["simulated"])
