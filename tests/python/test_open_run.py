"""`readout.open_run`."""

import json
import shutil
import warnings

import numpy as np
import pandas
import pytest
from pandas.testing import assert_frame_equal
from programs import CHECKOUT, program, run

import readout

BIG = 9007199254740993


def with_flow(edges):
    return [-1e18, *edges, 1e18]


def test_a_run_lists_its_results(closed_run):
    opened = readout.open_run(str(closed_run))
    assert opened.manifest["run"] == 1
    assert opened.tables == ["all-hits", "events", "events-csv", "kept", "lines", "no-events"]
    assert opened.histograms == ["channels", "charge", "no-entries", "shape", "spectra", "weighted"]


def test_the_hits_are_those_that_the_emulator_sent(closed_run):
    truth = pandas.read_csv(closed_run.parents[1] / "truth.csv")
    assert len(truth) > 1000
    assert_frame_equal(readout.open_run(closed_run).table("all-hits")[truth.columns], truth)


def test_csv_and_parquet_give_the_same_values_and_types(closed_run):
    opened = readout.open_run(closed_run)
    assert "NA" in set(opened.table("events")["class"])
    assert_frame_equal(opened.table("events-csv"), opened.table("events"), check_exact=True)


@pytest.mark.parametrize("actor", ["events", "events-csv"])
def test_missing_values_stay_missing_and_integers_stay_exact(closed_run, actor):
    events = readout.open_run(closed_run).table(actor)
    is_large = events.hits > 14
    assert 0 < is_large.sum() < len(events)
    assert events.big[is_large].tolist() == [BIG + hits for hits in events.hits[is_large].tolist()]
    assert events.big[~is_large].isna().all()
    assert events.root.isna().tolist() == (events.hits < 14).tolist()
    assert events.never.isna().all()


@pytest.mark.parametrize("actor", ["events", "events-csv"])
def test_batches_of_chosen_columns_make_up_the_table(closed_run, actor):
    opened = readout.open_run(closed_run)
    batches = list(opened.batches(actor, ["big", "start_ns"], rows=7))
    assert {len(batch) for batch in batches[:-1]} == {7}
    assert_frame_equal(pandas.concat(batches), opened.table(actor)[["big", "start_ns"]])


def test_an_empty_table_has_its_columns_and_an_empty_histogram_its_axes(closed_run):
    opened = readout.open_run(closed_run)
    assert opened.table("no-events").shape == (0, len(opened.columns("no-events")))
    assert "energy_gev" in opened.columns("no-events")
    assert opened.histogram("no-entries").counts.tolist() == [[0, 0]] * 3


def test_the_tables_of_triggers_and_of_spectral_lines_are_read(closed_run):
    opened = readout.open_run(closed_run)
    assert opened.table("kept").trigger_ns.tolist() == opened.table("events").start_ns[::10].tolist()
    assert opened.table("lines").query("group == 'all'").frequency_hz.tolist() == [50.0]


def test_histograms_equal_those_of_the_tables(closed_run):
    opened = readout.open_run(closed_run)
    events = opened.table("events")

    charge = opened.histogram("charge")
    expected, _ = np.histogram(events.charge / 1000, with_flow(charge.edges))
    assert expected[0] and expected[-1]
    assert charge.counts_with_flow.tolist() == expected.tolist()
    assert charge.edges == pytest.approx(np.linspace(4.3, 4.6, 8))
    assert charge.total == len(events)

    shape = opened.histogram("shape")
    edges = [with_flow(range(12, 18)), with_flow([4300, 4400, 4500, 4600])]
    expected, *_ = np.histogram2d(events.hits, events.charge, edges)
    assert shape.counts_with_flow.tolist() == expected.tolist()
    assert shape.to_numpy()[0].tolist() == expected[1:-1, 1:-1].tolist()
    assert [axis.title for axis in shape.axes] == ["hits", "charge"]

    expected, _ = np.histogram(events.hits, range(41), weights=events.charge / 4)
    assert opened.histogram("weighted").counts.tolist() == expected.tolist()
    with pytest.raises(ValueError, match="different axes"):
        charge + shape


def test_each_channel_has_a_spectrum(closed_run):
    opened = readout.open_run(closed_run)
    hits = opened.table("all-hits")

    def counts(charges):
        return np.histogram(charges, 16, (0, 8192))[0].tolist()

    by_channel = hits.groupby(["roc", "slot", "channel"]).charge
    expected = {"-".join(map(str, address)): counts(charges) for address, charges in by_channel}
    assert {name: each.counts.tolist() for name, each in opened.spectra("channels").items()} == expected
    assert opened.histogram("channels", "1-3-12").counts.tolist() == expected["1-3-12"]
    assert opened.histogram("channels").counts.tolist() == counts(hits.charge)
    assert opened.histogram("spectra").total == len(opened.table("events"))


@pytest.mark.parametrize(
    "read, message",
    [
        (lambda run: run.table("event"), "It has: all-hits, events, .* Did you mean `events`"),
        (lambda run: run.table("shape"), "is a histogram"),
        (lambda run: run.table("elsewhere"), "wrote its rows to .*elsewhere.csv"),
        (lambda run: run.table("events", part=0), "from 1 to 1"),
        (lambda run: run.batches("events", ["chrage"]), "It has: start_ns, .* Did you mean `charge`"),
        (lambda run: run.histogram("mass"), "It has: channels, charge"),
        (lambda run: run.histogram("channels", "9-9-9"), "It has: 1-3-0, "),
    ],
)
def test_a_wrong_name_is_answered_with_the_right_ones(closed_run, read, message):
    with pytest.raises(readout.NotInRun, match=message):
        read(readout.open_run(closed_run))


def test_what_is_not_a_run_is_refused(run_copy):
    for path, message in [
        (run_copy / "absent", "does not exist"),
        (run_copy / "events.parquet", "is a file"),
        (run_copy.parent, "such as .*run-000001"),
    ]:
        with pytest.raises(readout.RunError, match=message):
            readout.open_run(path)
    manifest = run_copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    with pytest.raises(readout.RunError, match="has version 2"):
        readout.open_run(run_copy)


def test_a_file_that_has_changed_is_refused(run_copy):
    table = run_copy / "events-csv.csv"
    lines = table.read_text().splitlines(keepends=True)
    table.write_text("".join(lines[:-1]))
    histogram = run_copy / "shape.csv"
    histogram.write_text(histogram.read_text().replace("4400", "4401"))
    (run_copy / "events.parquet").unlink()

    opened = readout.open_run(run_copy)
    with pytest.raises(readout.RunError, match="bytes, and should have"):
        opened.table("events-csv")
    with pytest.raises(readout.RunError, match="checksum is wrong"):
        opened.histogram("shape")
    with pytest.raises(readout.RunError, match="events.parquet is missing"):
        opened.table("events")

    unchecked = readout.open_run(run_copy, check=False)
    assert len(unchecked.table("events-csv")) == len(lines) - 2
    with pytest.raises(readout.RunError, match="not those of any settings"):
        unchecked.histogram("shape")


def test_the_parts_of_a_table_are_joined_in_order(changed_run):
    opened = readout.open_run(changed_run)
    assert [path.name for path in opened.parts("events")] == ["events.parquet", "events.csv"]
    events = opened.table("events")
    assert len(events) == opened.manifest["totals"]["actors"]["found"]["events"]["found"]
    assert events.start_ns.is_monotonic_increasing
    count = len(opened.table("events", part=1))
    hits = events.hits.tolist()
    assert events["first"].fillna(-1).tolist() == hits[:count] + [-1] * len(hits[count:])
    assert events["second"].fillna(-1).tolist() == [-1] * count + [2 * each for each in hits[count:]]


def test_a_column_that_changed_its_type_is_not_converted(changed_run):
    opened = readout.open_run(changed_run)
    assert [path.name for path in opened.parts("retyped")] == ["retyped.csv", "retyped.2.csv"]
    with pytest.raises(readout.RunError, match="`value` of `retyped` changed its type"):
        opened.table("retyped")
    assert [str(opened.table("retyped", part=part).value.dtype) for part in [1, 2]] == ["Int64", "float64"]
    assert len(opened.table("retyped", ["hits"])) == len(opened.table("events"))


def test_the_parts_of_a_histogram_are_added_only_if_they_count_the_same(changed_run):
    opened = readout.open_run(changed_run)
    assert len(opened.parts("restarted")) == 2
    assert opened.histogram("restarted").total == len(opened.table("events"))
    with pytest.raises(readout.RunError, match="2 parts cannot be added"):
        opened.histogram("size")
    assert [opened.histogram("size", part=part).axes[0].title for part in [1, 2]] == ["hits", "hits + 1"]


def test_a_replay_is_read_with_its_own_settings(changed_run):
    run(changed_run, program("readout"), "replay", changed_run, "--set", "restarted.bins=4")
    opened = readout.open_run(changed_run)
    [replay] = opened.replays
    assert_frame_equal(replay.table("events"), opened.table("events"))
    merged = opened.histogram("restarted").counts.reshape(4, 5).sum(axis=1)
    assert replay.histogram("restarted").counts.tolist() == merged.tolist()


@pytest.mark.parametrize("actor", ["events", "retyped"])
def test_a_killed_run_gives_the_rows_that_recovery_keeps_and_a_warning(killed_run, actor):
    as_killed, recovered = map(readout.open_run, killed_run)
    with pytest.warns(readout.RunWarning, match="has not been recovered"):
        before = as_killed.table(actor)
    with pytest.warns(readout.RunWarning, match="is incomplete") as caught:
        after = recovered.table(actor)
    assert caught[0].filename == __file__
    assert len(after) > 0
    assert_frame_equal(before, after)
    with pytest.raises(readout.NotInRun, match="interrupted. Replay the run"):
        recovered.histogram("size")


def test_a_run_of_the_first_release_is_read():
    opened = readout.open_run(CHECKOUT / "tests/fixtures/release-1/run-000001")
    with pytest.warns(readout.RunWarning, match="3 partial"):
        events = opened.table("events")
    assert events.charge.sum() == 659862
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", readout.RunWarning)
        assert len(opened.table("members")) == 2457
        assert opened.histogram("spectra").total == 2457


def test_an_unclosed_run_of_the_first_release_is_not_taken_for_empty(tmp_path):
    path = shutil.copytree(CHECKOUT / "tests/fixtures/release-1/run-000001", tmp_path / "run")
    manifest = path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"state": "open", "files": []}))
    with pytest.warns(readout.RunWarning, match="still open"):
        assert len(readout.open_run(path).table("members")) == 2457
