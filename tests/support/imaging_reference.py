"""Reference results for the imaging tests, from astropy and numpy.

Usage: imaging_reference.py direct|simulate|locate ARGUMENT...
"""

import io
import sys
import warnings

import numpy as np
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS, FITSFixedWarning


def direct(path, cell, weighting="natural"):
    """Computes the 512 by 512 image of a UVFITS file as a direct sum in f64.

    It writes every fourth pixel of every fourth row to exact.f64, and uses the correlations RR and LL, or
    the file's only correlation.
    """
    cell, size = units.Quantity(cell).to_value("rad"), 512
    with fits.open(path) as file:
        header, groups = file[0].header, file[0].data
        hz = header["CRVAL4"] + (np.arange(header["NAXIS4"]) + 1 - header["CRPIX4"]) * header["CDELT4"]
        if "AIPS FQ" in file:
            hz = np.add.outer(file["AIPS FQ"].data["IF FREQ"][0], hz).ravel()
        u, v, w = (np.outer(groups.par(index).astype(float), hz) for index in range(3))
        hands = groups.data.astype(float).reshape(len(groups), len(hz), -1, 3)[:, :, :2]
        first, second = divmod(groups.par("BASELINE").astype(int), 256)
    good = (hands[..., 2] > 0).all(axis=2) & (first != second)[:, None]
    u, v, w, hands = u[good], v[good], w[good], hands[good]
    value = (hands[..., 0] + 1j * hands[..., 1]).mean(axis=1)
    weight = hands.shape[1] ** 2 / (1 / hands[..., 2]).sum(axis=1)
    if weighting != "natural":
        density = np.zeros((size, size))
        cells = np.rint([u * cell * size, v * cell * size]).astype(int)
        for sign in (1, -1):
            np.add.at(density, tuple(sign * cells % size), weight)
        cell_weight = density[tuple(cells % size)]
        if weighting == "uniform":
            weight /= cell_weight
        else:
            slope = (5 * 10 ** -float(weighting)) ** 2 * density.sum() / (density**2).sum()
            weight /= 1 + cell_weight * slope
    offsets = (np.arange(0, size, 4) - size // 2) * cell

    def row(north):
        squares = offsets**2 + north**2
        turns = np.outer(-offsets, u) + north * v + np.outer(-squares / (1 + np.sqrt(1 - squares)), w)
        return np.cos(np.angle(value) - 2 * np.pi * turns) @ (weight * abs(value))

    image = np.array([row(north) for north in offsets]) / weight.sum()
    image.astype("<f8").tofile("exact.f64")


# The rows of a flag table: source, subarray, antennas, days, IFs, channels and correlations.
FLAGS = [
    (0, 0, [2, 0], [0, 0], [2, 0], [0, 0], [1, 1, 1, 1]),
    (7, 1, [5, 1], [0.0100, 0.0200], [1, 1], [2, 3], [0, 1, 0, 0]),
    (0, 2, [0, 0], [0.0350, 9], [0, 0], [1, 1], [1, 0, 0, 0]),
    (0, 0, [0, 0], [0, 1], [0, 0], [0, 0], [0, 0, 1, 1]),
    (1, 0, [0, 0], [0, 1], [0, 0], [0, 0], [1, 1, 1, 1]),
]


def flag_table(rows, version):
    names = ["SOURCE", "SUBARRAY", "ANTS", "TIME RANGE", "IFS", "CHANS", "PFLAGS"]
    forms = ["1J", "1J", "2J", "2E", "2J", "2J", "4X"]
    columns = [fits.Column(n, f, array=np.array(a)) for n, f, a in zip(names, forms, zip(*rows))]
    return fits.BinTableHDU.from_columns(columns, name="AIPS FG", ver=version)


def simulate(path, bitpix, feeds, ra, dec, tables=""):
    """Writes a UVFITS file with one source at (ra, dec), whose Stokes I, Q, U and V are 4, 3, 2 and 1.

    It has two IFs of different widths with falling frequencies, its axes and parameters in an unusual order, a phase
    centre that is only in its table of sources, and samples that are flagged or are autocorrelations.

    With `tables`, it also has frequency offsets for the source and a second subarray, a calibration table, and
    interference where FLAGS applies. It then prints how many samples of Stokes I have that interference.
    """
    bitpix, count, (ra0, dec0) = int(bitpix), 400, np.radians([201.3, -43.0])
    ra, dec = np.radians([float(ra), float(dec)])
    east = np.cos(dec) * np.sin(ra - ra0)
    north = np.sin(dec) * np.cos(dec0) - np.cos(dec) * np.sin(dec0) * np.cos(ra - ra0)
    offsets, widths = np.array([0, 3e8]), np.array([-2e7, -4e7])
    source_offsets = np.array([2e8, -1e8] if tables else [0, 0])
    hz = 1e9 + (offsets + source_offsets)[:, None] + np.outer(widths, np.arange(3) - 1)
    u, v = np.random.default_rng(1).integers(-30_000, 30_000, (2, count))
    hz = np.add.outer((np.arange(count) >= 300) * (5e7 if tables else 0), hz)
    fringe = np.exp(2j * np.pi * 1e-9 * (u * east + v * north)[:, None, None] * hz)
    first, hands = {"circular": (-1, [5, 3, 3 + 2j, 3 - 2j]), "linear": (-5, [7, 1, 2 + 1j, 2 - 1j])}[feeds]
    value = np.einsum("gic,s->gsci", fringe, hands)
    array = np.stack([value.real, value.imag, np.ones(value.shape)], axis=-1)
    baseline = np.full(count, 258)
    if tables:
        group = np.arange(count)
        a, b, subarray = 1 + group % 3, 4 + group % 2, 1 + group // 300
        baseline = 256 * a + b + (subarray - 1) / 100
        array[a == 2, :, :, 1, 0] = 1000
        array[(a == 1) & (b == 5) & (group >= 100) & (group <= 200), 1, 1:, 0, 0] = 1000
        array[350:, 0, 0, :, 0] = 1000
        print((array[30:, :2, ..., 0] == 1000).any(axis=1).sum())
    array[:10], array[10:20], baseline[10:20] = [9, 9, -1], [9, 9, 1], 257
    scale = 1 if bitpix < 0 else 10 / 2 ** (bitpix - 1)
    stored = array if bitpix < 0 else np.rint((array - 0.5) / scale)
    stored[20:30, ..., 0] = np.nan if bitpix < 0 else -32768
    parameters = {"DATE": np.arange(count), "SOURCE": np.full(count, 7), "BASELINE": baseline}
    parameters |= {"VV---SIN": v, "UU---SIN": u, "WW---SIN": 0 * u}
    axes = [
        ("COMPLEX", 3, 1, 1, 1),
        ("IF", 2, 1, 1, 1),
        ("FREQ", 3, 1e9, 2, widths[0]),
        ("STOKES", 4, first, 1, -1),
    ]
    axes += [("RA---SIN", 1, 0, 1, 1), ("DEC--SIN", 1, 0, 1, 1)]

    header = fits.Header({"SIMPLE": True, "BITPIX": bitpix, "NAXIS": 7, "NAXIS1": 0})
    header.update({f"NAXIS{index}": axis[1] for index, axis in enumerate(axes, 2)})
    header.update(GROUPS=True, PCOUNT=len(parameters), GCOUNT=count, EXTEND=True, BUNIT="Jy")
    header.update({"DATE-OBS": "2023-02-25T05:00:00", "EQUINOX": "J2000"})
    if bitpix > 0:
        header.update(BSCALE=scale, BZERO=0.5, BLANK=-32768)
    for index, (name, _, *numbers) in enumerate(axes, 2):
        header.update(
            {f"{key}{index}": x for key, x in zip(["CTYPE", "CRVAL", "CRPIX", "CDELT"], [name, *numbers])}
        )
    header.update({f"PTYPE{index}": name for index, name in enumerate(parameters, 1)})
    header.update(PSCAL1=1e-4, PZERO1=2460000.5, PSCAL4=1e-9, PSCAL5=1e-9)
    groups = np.column_stack([*parameters.values(), stored.reshape(count, -1)])
    data = groups.astype(f">{'f' if bitpix < 0 else 'i'}{abs(bitpix) // 8}").tobytes()
    with open(path, "wb") as file:
        file.write(header.tostring().encode() + data + bytes(-len(data) % 2880))

    frequencies = [("FRQSEL", "1J", [1]), ("IF FREQ", "2D", [offsets]), ("CH WIDTH", "2E", [widths])]
    frequencies += [("SIDEBAND", "2J", [[-1, -1]])]
    sources = [
        ("ID. NO.", "1J", [1, 7]),
        ("SOURCE", "16A", ["other", "Cen A's"]),
        ("EPOCH", "1D", [2000, 2000]),
    ]
    sources += [("RAEPO", "1D", [10, np.degrees(ra0)]), ("DECEPO", "1D", [10, np.degrees(dec0)])]
    sources += [("FREQOFF", "2D", [[0, 0], source_offsets])]
    for name, columns in [("AIPS FQ", frequencies), ("AIPS SU", sources)]:
        table = fits.BinTableHDU.from_columns([fits.Column(n, f, array=a) for n, f, a in columns], name=name)
        fits.append(path, table.data, table.header, verify=False)
    if tables:
        superseded = flag_table([(0, 0, [0, 0], [0, 0], [0, 0], [0, 0], [1, 1, 1, 1])], 1)
        solutions = fits.BinTableHDU.from_columns([fits.Column("TIME", "1D", array=[0])], name="AIPS SN")
        arrays = [fits.BinTableHDU(solutions.data, name="AIPS AN", ver=number) for number in (1, 2)]
        arrays[0].header["FREQ"], arrays[1].header["FREQ"] = 1e9, 1.05e9
        for table in [flag_table(FLAGS, 2), superseded, solutions, *arrays]:
            with open(path, "ab") as file:
                alone = io.BytesIO()
                table.writeto(alone)
                file.write(alone.getvalue()[2880:])


def locate(path):
    """Prints a FITS image's peak with its RA and Dec, the object and the unit. Fails on a bad header."""
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "'datfix' made the change", FITSFixedWarning)
    with fits.open(path) as file:
        file.verify("exception")
        header, pixels = file[0].header, file[0].data
        y, x = np.unravel_index(pixels.argmax(), pixels.shape)
        place = SkyCoord.from_pixel(x, y, WCS(header)).fk5
        print(
            pixels[y, x], place.ra.deg, place.dec.deg, header["OBJECT"], units.Unit(header["BUNIT"]), sep=","
        )


if __name__ == "__main__":
    {"direct": direct, "simulate": simulate, "locate": locate}[sys.argv[1]](*sys.argv[2:])
