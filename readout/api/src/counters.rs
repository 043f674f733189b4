//! The registry of built-in counters: the name and meaning of each, and what to do if it signals trouble.
//!
//! To add a counter, declare it here and pass its constant to [`Context::counter`](crate::Context::counter).
//! `/metrics` and `readout top` then describe it. A test checks the tables of docs/counters.md against the
//! registry, and `UPDATE_DOCS=1 cargo test -p readout-api` rewrites them.

use readout_runtime::counter_names;
pub use readout_runtime::counter_names::{
    BYPASSED, CPU_NS, DEAD_FRAMES, FAILURES, MISSED, PROGRAM_CPU_NS, RESTARTS,
};
pub use readout_runtime::{CounterFamily, CounterName, CounterSpec};
use serde_json::Value;

readout_runtime::declare_counters! {
    // Frames and links
    RUNS: CounterName = "runs" {
        meaning: "Runs that a source has opened.",
    }
    FRAMES_EXPECTED: CounterName = "frames.expected" {
        meaning: "Frames from the first of each run to its last, whether or not they arrived.",
    }
    FRAMES_COMPLETE: CounterName = "frames.complete" {
        meaning: "Frames that have a slice from every link.",
    }
    FRAMES_PARTIAL: CounterName = "frames.partial" {
        meaning: "Frames that lack the slice of at least one link.",
        advice: "Find the link whose `links.LINK.slices` lags, then follow the advice for `frames.lost`.",
    }
    FRAMES_LOST: CounterName = "frames.lost" {
        meaning: "Frames of which no slice arrived.",
        advice: "If `kernel.drops` is 0, check the network and the VTP, which drops frames even on TCP.",
    }
    FRAMES_ABSENT: CounterName = "frames.absent" {
        meaning: "Frames that a load balancer did not deliver. They went to other appliances or were lost, \
            and are not in `frames.expected`.",
        manual: "hall.md#what-was-lost",
    }
    LINKS_SLICES: CounterFamily = "links.LINK.slices" {
        meaning: "Slices that one link has put into frames. A link is named ROC-MASK.",
    }
    LINKS_WORDS: CounterFamily = "links.LINK.words" {
        meaning: "Hit words in the slices of one link.",
    }
    LINKS_BETWEEN_RUNS: CounterFamily = "links.LINK.between_runs" {
        meaning: "Slices of one link that arrived after `ctl stop`.",
    }
    LINK_CHANGES: CounterName = "link_changes" {
        meaning: "Times that an alarm about a link was raised or ended.",
        advice: "The log names the link. Check its cable and its VTP.",
    }
    LINKS_APART: CounterName = "links_apart" {
        meaning: "Links whose frame counters differ from those of the first link.",
        advice: "Give the link the `frame_offset` that the alarm names.",
        manual: "frames.md#counters-that-are-apart",
    }
    LINK_ABSENCES: CounterName = "link_absences" {
        meaning: "Times that frames counted as complete turned out to lack a link that was declared, known \
            or late.",
        advice: "The log names the link. If it is not meant to send here, set `links`.",
        manual: "frames.md#which-links",
    }
    MISSING_ENDS: CounterName = "missing_ends" {
        meaning: "Runs that had a Prestart but no End, and so may lack their last frames.",
        advice: "Check the crate and its link.",
    }
    SLICES_REPEATED: CounterName = "slices.repeated" {
        meaning: "Slices that arrived twice.",
        advice: "Look for a network loop or a mirror port.",
    }
    SLICES_LATE: CounterName = "slices.late" {
        meaning: "Slices that arrived after their frames were built.",
        advice: "Raise `lead_frames`.",
    }
    SLICES_CONFLICTING: CounterName = "slices.conflicting" {
        meaning: "Slices that differ from an earlier slice of the same link and frame.",
        advice: "Give the crates different ROC ids.",
    }
    SLICES_SURPLUS: CounterName = "slices.surplus" {
        meaning: "Slices from links beyond the expected number.",
        advice: "Raise `links`, or leave it out.",
    }
    SLICES_UNBUILT: CounterName = "slices.unbuilt" {
        meaning: "Slices from a link that restarted alone, or whose frame counter is far from the other \
            links'.",
        advice: "Restart the run, or give the link a `frame_offset`.",
    }
    SLICES_FOREIGN: CounterName = "slices.foreign" {
        meaning: "Slices of frames that belong to another appliance's share.",
        advice: "Make `share` agree with the load balancer.",
        manual: "sizing.md",
    }
    SLICES_FLAGGED: CounterName = "slices.flagged" {
        meaning: "Slices that their sender marked as faulty. Their hits are kept.",
        advice: "Check the VTP.",
    }

    // The network and input files
    BYTES: CounterFamily = "bytes.BACKEND" {
        meaning: "Bytes received from the network or read from files.",
    }
    FILES_BYTES: CounterName = "files.bytes" {
        meaning: "The total size of the input files, in bytes.",
    }
    FILES_PIPES: CounterName = "files.pipes" {
        meaning: "Inputs that are pipes. Their bytes are not in `files.bytes`.",
    }
    KERNEL_DROPS: CounterName = "kernel.drops" {
        meaning: "Packets that the kernel or the card dropped because a buffer was full.",
        advice: "Give the source a core of its own, or enlarge the buffer.",
        manual: "receiving.md",
    }
    KERNEL_CARD_DROPS: CounterName = "kernel.card_drops" {
        meaning: "The part of `kernel.drops` that an AF_XDP source's card dropped, by its own counters.",
        advice: "If `kernel.fill_ring_empty` is 0, enlarge the card's ring with `ethtool -G`.",
        manual: "tuning.md#drops-in-the-card",
    }
    KERNEL_FILL_RING_EMPTY: CounterName = "kernel.fill_ring_empty" {
        meaning: "Times that AF_XDP had no free buffer for a packet. It counts attempts, and not packets.",
        advice: "Follow the advice for `kernel.drops`.",
    }
    KERNEL_BYPASSED: CounterName = "kernel.bypassed" {
        meaning: "Packets for `xdp://` that came through the kernel's network stack.",
        advice: "Make the MTUs agree. Until then, set `receive_cores = []`.",
    }
    UDP_INCOMPLETE_RECORDS: CounterName = "udp.incomplete_records" {
        meaning: "Records that were discarded because segments were missing, or might span an outage.",
        advice: "Follow the advice for `frames.lost`.",
    }
    UDP_REPEATED_SEGMENTS: CounterName = "udp.repeated_segments" {
        meaning: "Datagrams that arrived twice.",
        advice: "Look for a network loop or a mirror port.",
    }
    DAMAGE: CounterFamily = "damage.CAUSE" {
        meaning: "Pieces of damaged input that were skipped, by cause.",
        advice: "Read the warning in the log, which says where the damage is.",
        manual: "formats.md#damage",
    }
    IGNORED_STRANGER_NOISE: CounterName = "ignored.stranger_noise" {
        meaning: "Stretches of bytes from senders that never sent VTP data.",
        advice: "Set `allow`.",
    }
    IGNORED_REFUSED: CounterName = "ignored.refused" {
        meaning: "Datagrams and connections from senders that are not in `allow`.",
        advice: "If the sender is a crate, add it to `allow`.",
    }
    IGNORED_EVICTED_CONNECTIONS: CounterName = "ignored.evicted_connections" {
        meaning: "Connections that were closed because too many were open.",
        advice: "The log names a sender. Set `allow`.",
        manual: "receiving.md#strangers",
    }
    IGNORED_MALFORMED_PACKETS: CounterName = "ignored.malformed_packets" {
        meaning: "AF_XDP packets with a broken header or checksum.",
        advice: "Check the cable, the switch and the sender.",
        manual: "receiving.md#af_xdp",
    }
    IGNORED_FRAMES_BETWEEN_RUNS: CounterName = "ignored.frames_between_runs" {
        meaning: "Frames that arrived after `ctl stop`.",
        advice: "If you want these frames, run `ctl start`.",
    }
    IGNORED_OTHER_EVENTS: CounterName = "ignored.other_events" {
        meaning: "EVIO events that are not streaming data.",
    }

    // Hits and events
    HITS_DECODED: CounterName = "hits.decoded" {
        meaning: "FADC250 hits that a decoder or a clustering actor had to account for, dropped ones \
            included.",
    }
    HITS_CLUSTERED: CounterName = "hits.clustered" {
        meaning: "Hits that are in events.",
    }
    HITS_NOISE: CounterName = "hits.noise" {
        meaning: "Hits that are in no event.",
    }
    HITS_MASKED: CounterName = "hits.masked" {
        meaning: "Hits that a channel map, a user's engine, `--channels` or an input such as `map:ecal` left \
            out.",
        manual: "detector.md#what-it-does-to-hits",
    }
    HITS_DROPPED: CounterName = "hits.dropped" {
        meaning: "Hit words in the frames that a branch shed.",
        advice: "Give the branch a core, or write fewer rows.",
    }
    DCRB_HITS: CounterName = "dcrb.hits" {
        meaning: "Drift chamber hits. No other counter includes them.",
    }
    EVENTS_FOUND: CounterName = "events.found" {
        meaning: "Events that a clustering actor found.",
    }
    EVENTS_CHARGE: CounterName = "events.charge" {
        meaning: "The sum of the events' charges, in ADC counts.",
    }
    STATES: CounterFamily = "states.STATE" {
        meaning: "Events that `classify` put in one state.",
    }
    LINES_FIRED: CounterFamily = "lines.LINE.fired" {
        meaning: "Times that a trigger line fired.",
        manual: "trigger.md#counters",
    }
    LINES_KEPT: CounterFamily = "lines.LINE.kept" {
        meaning: "Firings of a trigger line that its prescale kept.",
    }
    LINES_ACCIDENTAL: CounterFamily = "lines.LINE.accidental" {
        meaning: "Times that a trigger line would have fired with its window shifted, which estimates how \
            many firings were by chance.",
    }
    TRIGGERS: CounterName = "triggers" {
        meaning: "Events that a trigger made.",
    }
    SELECTED_PASSED: CounterName = "selected.passed" {
        meaning: "Events that passed the `keep` of a `define`.",
    }
    SELECTED_FAILED: CounterName = "selected.failed" {
        meaning: "Events that failed the `keep` of a `define`.",
    }
    ISLANDS: CounterName = "islands" {
        meaning: "Clusters in space that `islands` found.",
    }
    PAIRS: CounterName = "pairs" {
        meaning: "Pairs of islands that `pairs` made.",
    }
    UNPAIRED_PARENTS: CounterName = "unpaired_parents" {
        meaning: "Events whose islands were not paired, because there were more than `max_islands`.",
        advice: "Cut the islands on `energy_gev` before `pairs`, or raise `max_islands`.",
    }

    // Output
    ROWS: CounterName = "rows" {
        meaning: "Rows written to a table.",
    }
    RECORDED_FRAMES: CounterName = "recorded.frames" {
        meaning: "Frames that a recorder wrote.",
    }
    RECORDED_SIDE_SLICES: CounterName = "recorded.side_slices" {
        meaning: "Slices that are in no frame, and that the recorder wrote to its side file.",
    }
    RECORDED_BYTES: CounterName = "recorded.bytes" {
        meaning: "Bytes that a recorder wrote.",
    }
    RECORDED_HITS: CounterName = "recorded.hits" {
        meaning: "Hits that an `event-recorder` kept.",
    }
    RECORDED_UNKNOWN_HITS: CounterName = "recorded.unknown_hits" {
        meaning: "Hits of events that an `event-recorder` could not find in the raw frames, and so did not \
            keep.",
        advice: "A user's engine has made or moved these hits. Use a `recorder` too.",
    }
    RECORDED_MISSED_FRAMES: CounterName = "recorded.missed_frames" {
        meaning: "Frames that were built but not recorded.",
        advice: "Check whether the disk is full or slow.",
        manual: "runs.md#when-things-go-wrong",
    }
    ET_FRAMES: CounterName = "et.frames" {
        meaning: "Frames that an ET system has accepted.",
        manual: "hall.md#et",
    }
    ET_EVENTS: CounterName = "et.events" {
        meaning: "ET events that held those frames.",
    }
    ET_UNSENT_FRAMES: CounterName = "et.unsent_frames" {
        meaning: "Frames that were shed because ET was absent, full or too slow.",
        advice: "Read the alarm. Start ET, or find the station that holds its events.",
    }
    ET_OVERSIZE_FRAMES: CounterName = "et.oversize_frames" {
        meaning: "Frames that were not sent because they are larger than ET's events.",
        advice: "Start ET with the `-s` that the alarm names, or more.",
    }

    // Radio imaging
    VISIBILITIES_READ: CounterName = "visibilities.read" {
        meaning: "Chosen samples read from a UVFITS file or a Measurement Set.",
        manual: "imaging.md#input",
    }
    VISIBILITIES_USED: CounterName = "visibilities.used" {
        meaning: "Samples that the source passed on.",
    }
    VISIBILITIES_FLAGGED: CounterName = "visibilities.flagged" {
        meaning: "Samples left out because their weight is 0 or less, one of their numbers is not finite, \
            or the file's flag table flags them.",
    }
    VISIBILITIES_FLAGGED_BY_TABLE: CounterName = "visibilities.flagged_by_table" {
        meaning: "The flagged samples that only the flag table flags.",
    }
    VISIBILITIES_AUTOCORRELATIONS: CounterName = "visibilities.autocorrelations" {
        meaning: "Samples left out because they pair an antenna with itself.",
    }
    NOT_APPLIED: CounterFamily = "not_applied.TABLE" {
        meaning: "1 for each kind of calibration table in a UVFITS file, such as `SN`. None is applied.",
        manual: "imaging.md#input",
    }
    REFRESHES: CounterFamily = "refreshes.METHOD" {
        meaning: "Images made by one method.",
        manual: "imaging.md#methods",
    }

    // The fleet
    FLEET_PACKETS: CounterName = "fleet.packets" {
        meaning: "Packets that a bridge has sent or received.",
        manual: "fleet.md#bridges",
    }
    FLEET_BYTES: CounterName = "fleet.bytes" {
        meaning: "Bytes in a bridge's packets.",
    }
    FLEET_HITS: CounterName = "fleet.hits" {
        meaning: "Hits that a bridge's packets account for, lost ones included.",
    }
    FLEET_REPEATS: CounterName = "fleet.repeats" {
        meaning: "Packets that came back twice, as they may after a node has failed. One copy is used.",
    }
    FLEET_RUNS: CounterName = "fleet.runs" {
        meaning: "Runs that have come from the fleet.",
    }
    FLEET_LOST: CounterName = "fleet.lost" {
        meaning: "Packets that never came back from the fleet, or could not be read.",
        advice: "Read the alarm, and run `readout fleet`.",
        manual: "fleet.md#failure",
    }
    FLEET_SET_ASIDE: CounterName = "fleet.set_aside" {
        meaning: "Packets that came back blank, because a function failed on them.",
        advice: "Run `readout fleet`, which gives the reason.",
    }
    FLEET_LOST_FRAMES: CounterName = "fleet.lost_frames" {
        meaning: "Frames in the packets that were lost or set aside.",
        advice: "Follow the advice for `fleet.lost`.",
        manual: "fleet.md#what-was-lost",
    }
    FLEET_LOST_HITS: CounterName = "fleet.lost_hits" {
        meaning: "Hits in the packets that were lost or set aside.",
        advice: "Replay the raw data for the times that the run's journal lists.",
    }
    FLEET_ABANDONED: CounterName = "fleet.abandoned" {
        meaning: "Jobs that were stopped before all their packets had come back.",
        advice: "Start a worker, and run the job again.",
    }
    KAFKA_MESSAGES: CounterName = "kafka.messages" {
        meaning: "Messages that the brokers have stored for a sink, or that a source has fetched.",
        manual: "kafka.md",
    }
    KAFKA_RUNS: CounterName = "kafka.runs" {
        meaning: "Runs that a source has taken from its topic.",
    }
    KAFKA_BYTES: CounterName = "kafka.bytes" {
        meaning: "Bytes in those messages, before compression.",
    }
    KAFKA_OUTAGES: CounterName = "kafka.outages" {
        meaning: "Times that the topic could not be used for 3 s or more.",
        advice: "Read the alarm. Start the brokers, or create the topic.",
    }
    KAFKA_REPEATS: CounterName = "kafka.repeats" {
        meaning: "Batches that a source passed over, because they were sent twice.",
    }
    KAFKA_LOST: CounterName = "kafka.lost" {
        meaning: "Batches that were missing from the topic, or could not be read.",
        advice: "Raise the topic's retention, and send the run again.",
    }
    KAFKA_UNREADABLE: CounterName = "kafka.unreadable" {
        meaning: "Messages that were skipped, because no `kafka-sink` of this version sent them.",
        advice: "Give the sink a topic of its own.",
    }
    KAFKA_PARTIAL_IMAGES: CounterName = "kafka.partial_images" {
        meaning: "Summed images that lack some partitions of their run.",
        advice: "Give each partition an imager, and sum all of their topics.",
    }
    KAFKA_UNFINISHED: CounterName = "kafka.unfinished" {
        meaning: "Runs that came without their end, mostly because their sender was stopped or killed.",
    }
    KAFKA_ABANDONED: CounterName = "kafka.abandoned" {
        meaning: "Runs that a stop cut short, and that must be sent or taken again from their start.",
    }

    // Users' engines
    FORCED_CUTS: CounterName = "forced_cuts" {
        meaning: "Times that the hits for a user's engine had to be cut within its window.",
        advice: "Set the engine's `window_ns` to the least that it needs.",
        manual: "engines.md#windows",
    }
    OWN: CounterFamily = "own.NAME" {
        meaning: "A counter that a user's Rust engine has defined.",
        manual: "engines.md#rust",
    }
}

/// Bytes read from files and pipes.
pub const BYTES_FILE: CounterName = BYTES.member("file");
/// Input files that are missing or could not be read.
pub const DAMAGE_UNREADABLE_FILE: CounterName = DAMAGE.member("unreadable_file");
/// Files of a recorded run that have changed since they were recorded.
pub const DAMAGE_CHANGED_FILE: CounterName = DAMAGE.member("changed_file");
/// UVFITS files that are truncated.
pub const DAMAGE_CUT_SHORT: CounterName = DAMAGE.member("cut_short");
/// Hits that an actor never received.
pub const MISSED_HITS: CounterName = MISSED.member("hits");

/// Returns the declaration of every counter, including the counters of the runtime crate.
pub fn all() -> impl Iterator<Item = &'static CounterSpec> {
    DECLARED.iter().chain(counter_names::DECLARED)
}

/// Returns the declaration that covers a counter's dotted name: either the counter's own, or that of a family
/// such as `links.LINK.slices`.
pub fn find(name: &str) -> Option<&'static CounterSpec> {
    all().find(|spec| spec.matches(name))
}

/// Looks up a counter's value in `totals`, which has a nested JSON object for each part of a dotted name.
pub fn value_in_json(totals: &Value, counter: CounterName<'_>) -> Option<u64> {
    counter.parts().try_fold(totals, |object, key| object.get(key))?.as_u64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_of_a_family_has_exactly_one_label() {
        let member = LINKS_SLICES.member("1-2");
        assert_eq!(member.to_string(), "links.1-2.slices");
        assert!(member.is("links.1-2.slices") && !member.is("links.1-3.slices"));
        assert_eq!(LINKS_SLICES.label_in("links.1-2.slices"), Some("1-2"));
        assert_eq!(find("links.1-2.slices").unwrap().pattern, "links.LINK.slices");
        for name in ["links.slices", "links.1-2.other", "links.1.2.slices", "links.1-2.slices.more"] {
            assert!(find(name).is_none(), "{name}");
        }
    }

    #[test]
    fn no_counter_is_declared_twice_or_with_a_malformed_name() {
        for spec in all() {
            let pattern = spec.pattern;
            assert!(pattern.split('.').all(crate::is_name), "{pattern}");
            let labels = pattern.split('.').filter(|part| CounterSpec::is_placeholder(part)).count();
            assert!(labels <= 1, "{pattern}");
            assert_eq!(all().filter(|other| other.matches(pattern)).count(), 1, "{pattern}");
        }
    }

    #[test]
    fn a_value_is_found_in_json_by_the_parts_of_its_name() {
        let totals = serde_json::json!({ "runs": 1, "damage": { "cut_short": 2 } });
        let values = [RUNS, DAMAGE_CUT_SHORT, FRAMES_LOST].map(|counter| value_in_json(&totals, counter));
        assert_eq!(values, [Some(1), Some(2), None]);
    }

    /// Returns the expected text of docs/counters.md, from the heading of its first table to the end.
    fn manual_tables() -> String {
        let mut trouble = "## Trouble\n\nThese counters stay at 0 while all is well.\n\n\
                           | Counter | Meaning | If it rises |\n|---|---|---|\n"
            .to_owned();
        let mut work = "## Work\n\nThese counters rise in ordinary running.\n\n\
                        | Counter | Meaning |\n|---|---|\n"
            .to_owned();
        for CounterSpec { pattern, meaning, advice, manual } in all() {
            let link = manual.map(|page| format!(" [More]({page})")).unwrap_or_default();
            match advice {
                Some(advice) => trouble += &format!("| `{pattern}` | {meaning}{link} | {advice} |\n"),
                None => work += &format!("| `{pattern}` | {meaning}{link} |\n"),
            }
        }
        format!("{trouble}\n{work}")
    }

    #[test]
    fn the_tables_in_the_manual_match_the_registry() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/counters.md");
        let page = std::fs::read_to_string(path).unwrap();
        let (introduction, tables) = page.split_at(page.find("## Trouble\n").unwrap());
        let expected = manual_tables();
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, format!("{introduction}{expected}")).unwrap();
        } else {
            assert!(
                tables == expected,
                "docs/counters.md is out of date. `UPDATE_DOCS=1 cargo test -p readout-api` makes it end \
                 with:\n\n{expected}"
            );
        }
    }
}
