"""`python -m readout root`."""

import json
import resource
import shutil
import sys
import zlib

import numpy as np
import pytest
import uproot
from programs import CHECKOUT, MODULE, eventually, run

import readout


def export(run_path, output, **options):
    return run(output.parent, *MODULE, "root", run_path, "-o", output, **options).stderr


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def run_with_long_table(directory, blocks):
    """The first release's run, with 100,000 rows in its table of events for each block."""
    path = shutil.copytree(CHECKOUT / "tests/fixtures/release-1/run-000001", directory)
    table = b"start_ns,end_ns,hits,charge,flags,event\n" + b"57652,57664,17,4509,0,0\n" * 100_000 * blocks
    (path / "events.csv").write_bytes(table)
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["files"][0] |= {"bytes": len(table), "crc32": zlib.crc32(table), "items": 100_000 * blocks}
    (path / "manifest.json").write_text(json.dumps(manifest))
    return path


@pytest.fixture(scope="module")
def exported(closed_run, tmp_path_factory):
    output = tmp_path_factory.mktemp("root") / "run.root"
    messages = export(closed_run, output)
    with uproot.open(output) as file:
        yield file, messages


def test_each_table_is_a_ttree_with_the_same_rows(closed_run, exported):
    file, messages = exported
    opened = readout.open_run(closed_run)
    for actor in opened.tables:
        table = opened.table(actor)
        assert file.classname_of(actor) == "TTree"
        assert file[actor].keys() == list(table.columns)
        for name, values in file[actor].arrays(library="np").items():
            column = table[name].fillna(readout.MISSING) if table[name].dtype == "Int64" else table[name]
            np.testing.assert_equal(values.tolist(), column.tolist())
    missing = opened.table("events").big.isna().sum()
    assert f"`big` of `events` is missing in {missing} rows" in messages
    assert "`elsewhere` wrote its rows to" in messages


def test_a_branch_has_a_name_that_a_formula_can_use():
    from readout._root.tree import _branch_names

    assert list(_branch_names(["line_mu-on", "a-b", "a_b"]).values()) == ["line_mu_on", "a-b", "a_b"]


def test_each_histogram_has_the_same_bins_and_entries(closed_run, exported):
    file, _ = exported
    opened = readout.open_run(closed_run)
    histograms = {actor: opened.histogram(actor) for actor in opened.histograms}
    histograms |= {f"channels.spectra/{name}": each for name, each in opened.spectra("channels").items()}
    for name, histogram in histograms.items():
        assert file.classname_of(name) == f"TH{len(histogram.axes)}D"
        assert file[name].values(flow=True).tolist() == histogram.counts_with_flow.tolist()
        assert file[name].member("fEntries") == histogram.total
        for written, axis in zip(file[name].axes, histogram.axes):
            assert written.edges() == pytest.approx(axis.edges)
            assert written.member("fTitle") == axis.title


def test_the_manifest_is_included(closed_run, exported):
    assert json.loads(exported[0]["manifest.json"]) == json.loads((closed_run / "manifest.json").read_text())


def test_parts_that_differ_are_written_apart(changed_run, tmp_path):
    assert "size, size.2" in export(changed_run, tmp_path / "run.root")
    with uproot.open(tmp_path / "run.root") as file:
        rows = file["events"].num_entries
        assert file["retyped"].num_entries + file["retyped.2"].num_entries == rows
        assert file["size"].member("fEntries") + file["size.2"].member("fEntries") == rows
        assert file["restarted"].member("fEntries") == rows


def test_an_interrupted_run_is_written_with_warnings(killed_run, tmp_path):
    messages = export(killed_run[1], tmp_path / "run.root")
    assert "warning: `events` of run 1 is incomplete" in messages
    assert "warning: `size` saved nothing" in messages


def test_no_file_of_a_run_and_no_other_kind_of_file_is_overwritten(run_copy, tmp_path):
    (tmp_path / "link.root").symlink_to(run_copy / "events.parquet")
    with uproot.recreate(tmp_path / "mine.root") as file:
        file["notes"] = "my own"
    before = contents(tmp_path)
    for output, why in [
        (run_copy / "new.root", "lies in the recorded run"),
        (tmp_path / "link.root", "lies in the recorded run"),
        (tmp_path / "mine.root", "not a file that this command wrote"),
    ]:
        assert why in export(run_copy, output, code=2)
    assert contents(tmp_path) == before


def test_an_earlier_export_is_replaced_only_by_a_whole_one(run_copy, changed_run, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    output = tmp_path / "run.root"
    export(changed_run, output)
    before = contents(tmp_path)
    assert "is NOT written" in export(run_copy, output, code=1, preexec_fn=limit_file_size)
    assert contents(tmp_path) == before
    export(run_copy, output)
    with uproot.open(output) as file:
        assert "shape" in file


def test_a_signal_leaves_no_file(start, tmp_path):
    process = start(*MODULE, "root", run_with_long_table(tmp_path / "run", 60), "-o", "run.root")
    eventually(lambda: list(tmp_path.glob("run.root*")))
    assert process.stop() == 1
    assert not list(tmp_path.glob("run.root*"))


def test_memory_does_not_grow_with_the_table(tmp_path):
    # A child's peak includes its parent's size at the fork, so a small process starts the export.
    measure = "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); "
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"

    def peak_mib(blocks):
        command = [*MODULE, "root", run_with_long_table(tmp_path / f"run-{blocks}", blocks), "-o", "run.root"]
        return int(run(tmp_path, sys.executable, "-c", measure, *command).stdout) / 1024

    # The further rows would take 250 MiB.
    small = peak_mib(6)
    assert peak_mib(60) < small + 80
    with uproot.open(tmp_path / "run.root") as file:
        assert file["events"].num_entries == 6_000_000
