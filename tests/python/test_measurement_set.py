"""`readout image` on Measurement Sets: simulated ones, and real ones with known pixels."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from casacore import tables
from programs import CHECKOUT, program

SAMPLES = Path(os.environ.get("READOUT_SAMPLES", CHECKOUT.parent / "shared/samples"), "ms")
CELL = np.radians(1 / 60)
# The windows have different shapes. The second has circular feeds, and falling frequencies.
WINDOWS = [([1.0e9, 1.1e9, 1.2e9], [9, 10, 11, 12]), ([1.5e9, 1.4e9], [5, 8])]
ROWS = 240


def image(tmp_path, *arguments, code=0, env=None):
    command = [program("readout"), "image", *arguments, "-o", "out.fits"]
    ended = subprocess.run(
        list(map(str, command)), cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    assert ended.returncode == code, ended.stderr
    return (fits.getdata(tmp_path / "out.fits") if code == 0 else None), ended.stderr


def write(path):
    """Writes a set with noise as its data, and returns the usable samples of Stokes I."""
    random = np.random.default_rng(1)
    arrays = [("DATA", 0j), ("CORRECTED_DATA", 0j), ("WEIGHT_SPECTRUM", 0.0)]
    columns = [
        tables.makearrcoldesc(name, zero, 2, valuetype="complex" if "DATA" in name else "float")
        for name, zero in arrays
    ]
    main = tables.default_ms(str(path), tables.maketabdesc(columns))

    def fill(name, rows):
        with tables.table(str(path / name), readonly=False, ack=False) as table:
            table.addrows(len(rows))
            for index, row in enumerate(rows):
                for column, value in row.items():
                    table.putcell(column, index, value)

    fill("SPECTRAL_WINDOW", [{"NUM_CHAN": len(hz), "CHAN_FREQ": np.array(hz)} for hz, _ in WINDOWS])
    fill("POLARIZATION", [{"CORR_TYPE": np.array(codes)} for _, codes in WINDOWS])
    fill("DATA_DESCRIPTION", [{"SPECTRAL_WINDOW_ID": index, "POLARIZATION_ID": index} for index in (0, 1)])
    fill("FIELD", [{"NAME": name, "PHASE_DIR": np.array([[-1.0, 0.5]])} for name in ["cal", "Deep"]])
    main.addrows(ROWS)
    samples = []
    for row in range(ROWS):
        window, field, minute = row // 3 % 2, row // 20 % 2, row // 6
        hz, codes = WINDOWS[window]
        shape = len(hz), len(codes)
        data = (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(np.complex64)
        weights, flags = random.uniform(1, 9, shape).astype(np.float32), random.random(shape) < 0.1
        uvw = random.uniform(-300, 300, 3) * [1, 1, 10]
        cells = {"UVW": uvw, "TIME": 60_000 * 86_400.0 + 60 * minute, "FIELD_ID": field}
        cells |= {"DATA_DESC_ID": window, "ANTENNA1": 1, "ANTENNA2": row % 7, "FLAG_ROW": row % 11 == 0}
        cells |= {"DATA": 0 * data, "CORRECTED_DATA": data, "FLAG": flags, "WEIGHT_SPECTRUM": weights}
        for column, value in cells.items():
            main.putcell(column, row, value)
        for channel in range(len(hz)):
            if not (flags[channel, [0, -1]].any() or row % 11 == 0 or row % 7 == 1):
                value, weight = data[channel, [0, -1]].mean(), 4 / (1 / weights[channel, [0, -1]]).sum()
                place = {"field": field, "minute": minute, "channel": 3 * window + channel}
                samples.append((place, uvw * hz[channel] / 299_792_458, value, weight))
    main.close()
    return samples


def direct_sum(samples):
    north, west = CELL * (np.mgrid[:64, :64] - 32)
    n_minus_1 = np.sqrt(1 - north**2 - west**2) - 1
    fringes = (
        weight * value * np.exp(-2j * np.pi * (v * north - u * west + w * n_minus_1))
        for _, (u, v, w), value, weight in samples
    )
    return sum(fringes).real / sum(weight for *_, weight in samples)


@pytest.mark.parametrize(
    "flags, is_chosen",
    [
        ("--field deep", lambda field, **_: field == 1),
        ("--field 0 --channels 2-3", lambda field, channel, **_: field == 0 and channel in (2, 3)),
        (
            "--field 1 --channels 4 --from 2023-02-25T00:09:30",
            lambda field, channel, minute: (field, channel) == (1, 4) and minute > 9,
        ),
    ],
)
def test_the_image_is_the_direct_sum_of_the_chosen_samples(tmp_path, flags, is_chosen):
    samples = [sample for sample in write(tmp_path / "night.ms") if is_chosen(**sample[0])]
    pixels, log = image(tmp_path, "night.ms", "--size", 64, "--cell", "1arcmin", *flags.split())
    exact = direct_sum(samples)
    assert abs(pixels - exact).max() < 1e-5 * abs(exact).max()
    assert f"= {len(samples)} used" in log and "reads the column CORRECTED_DATA" in log
    assert fits.getval(tmp_path / "out.fits", "CRVAL1") == pytest.approx(360 - np.degrees(1))


def test_what_a_set_lacks_is_named(tmp_path):
    write(tmp_path / "night.ms")
    for flags, why in [
        ("", "several fields; choose one with --field (field in a graph), from 0 `cal`, 1 `Deep`"),
        ("--field 2", "no field `2`"),
        ("--field 1 --channels 5", "its channels are 0 to 4"),
        ("--field 1 --stokes Q", "it holds only RR, LL"),
        ("--field 1 --to 2020-01-01", "no row is of that field and time"),
        ("--field 1 other.uvfits", "cannot read other.uvfits"),
    ]:
        assert why in image(tmp_path, "night.ms", *flags.split(), code=1)[1]
    assert "needs `python3`" in image(tmp_path, "night.ms", code=1, env={"PATH": str(tmp_path)})[1]


def unpack(tmp_path, start):
    if not SAMPLES.is_dir():
        pytest.skip("needs the samples")
    shutil.unpack_archive(next(SAMPLES.glob(f"{start}*")), tmp_path)
    return next(path for path in tmp_path.glob("*.ms") if path.is_dir())


@pytest.mark.parametrize("method", ["incremental", "fft"])
def test_a_set_from_the_vla_has_its_known_pixels(tmp_path, method):
    pixels, log = image(
        tmp_path, unpack(tmp_path, "day2"), "--size", 256, "--cell", "8arcsec", "--method", method
    )
    assert "87040 read = 87040 used" in log
    peak = 4.824385e-4
    for east, north, value in [(-10, -66, peak), (-120, -114, 2.178755e-4), (-120, 120, -1.044331e-4)]:
        assert pixels[128 + north, 128 - east] == pytest.approx(value, abs=1e-5 * peak)


def test_sets_from_askap_and_the_mwa_are_read(tmp_path):
    for name in ["askap", "mwa"]:
        (tmp_path / name).mkdir()
    assert "864 read" in image(tmp_path, unpack(tmp_path / "askap", "scienceData"))[1]
    assert "is flagged" in image(tmp_path, unpack(tmp_path / "mwa", "1090008640"), code=1)[1]
