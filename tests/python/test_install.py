"""The wheel, the Debian package, and the messages about missing libraries."""

import shutil
import sys
import zipfile
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement
from programs import CHECKOUT, program, run
from readout._extras import EXTRAS

SDK = CHECKOUT / "readout/sdk"
OLD_RUN = CHECKOUT / "tests/fixtures/release-1/run-000001"
SOURCES = {str(path.relative_to(SDK)) for path in (SDK / "readout").rglob("*.py")} | {"readout/py.typed"}


def with_only(tmp_path, *packages):
    """The command for a Python that has these packages, and no others."""
    for name in packages:
        directory = __import__(name).__path__[0]
        (tmp_path / name).symlink_to(directory)
        (tmp_path / f"{name}.libs").symlink_to(f"{directory}.libs")
    return [sys.executable, "-S", "-E"]


def test_the_wheel_has_every_module(tmp_path):
    pytest.importorskip("flit_core")
    run(SDK, sys.executable, "-c", f"import flit_core.buildapi as api; api.build_wheel({str(tmp_path)!r})")
    [wheel] = tmp_path.glob("readout_sdk-*-py3-none-any.whl")
    assert SOURCES <= set(zipfile.ZipFile(wheel).namelist())


def test_the_debian_package_has_the_module_where_python_looks(tmp_path):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs dpkg-dev")
    package = run(tmp_path, CHECKOUT / "scripts/package", program("readout").parent, ".").stdout.strip()
    run(tmp_path, "dpkg-deb", "--extract", package, "root")
    modules = tmp_path / "root/usr/lib/python3/dist-packages"
    assert {str(path.relative_to(modules)) for path in modules.rglob("*") if path.is_file()} == SOURCES
    assert "epics" in run(modules, sys.executable, "-S", "-E", "-m", "readout", "--help").stdout


def test_the_messages_name_what_the_extras_install():
    declared = [Requirement(text) for text in requires("readout-sdk")]

    def of_extra(extra):
        chosen = [each for each in declared if each.marker and each.marker.evaluate({"extra": extra})]
        return {f"{each.name}{each.specifier}" for each in chosen}

    assert {extra: of_extra(extra) for extra in EXTRAS} == {extra: set(EXTRAS[extra]) for extra in EXTRAS}
    assert of_extra("all") == set().union(*EXTRAS.values())


@pytest.mark.parametrize(
    "arguments, extra, libraries",
    [
        (["-m", "readout", "root", OLD_RUN, "-o", "run.root"], "root", "'pyarrow>=14' 'uproot>=5.7'"),
        (["-m", "readout", "epics", "--prefix", "P:"], "epics", "'caproto>=1.3'"),
        (["-c", f"import readout; readout.open_run('{OLD_RUN}').table('events')"], "tables", "'pyarrow>=14'"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(tmp_path, arguments, extra, libraries):
    message = run(tmp_path, *with_only(tmp_path, "readout", "numpy"), *arguments, code=1).stderr
    assert f"readout-sdk[{extra}]" in message
    assert f"-m pip install {libraries}" in message


def test_histograms_and_engines_need_no_extra(tmp_path):
    script = f"from readout import *; print(open_run('{OLD_RUN}').histogram('spectra').total, MISSING)"
    assert (
        run(tmp_path, *with_only(tmp_path, "readout", "numpy"), "-c", script).stdout == f"2457.0 {-(2**63)}\n"
    )


def test_missing_numpy_is_named_too(tmp_path):
    message = run(
        tmp_path, *with_only(tmp_path, "readout"), "-c", "import readout; readout.param", code=1
    ).stderr
    assert "pip install 'numpy>=1.23'" in message
