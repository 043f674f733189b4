//! Tests that the cold thread gets the same updates however late it is, and however the input is batched.

use std::sync::mpsc;

use readout_kernels::spectrum::line_tracker::RowPer;
use readout_runtime::{Run, RunId};
use readout_wire::ByteOrder;
use readout_wire::hit_word::HitWord;

use super::*;

const FRAME_NS: i64 = 65_536;

/// Sends two runs with some lost frames, in batches of `batch_frames`. Returns a description of each update,
/// and how many of them the hot part had to wait for. If `is_cold_late`, the cold thread applies no update
/// until the hot part waits.
fn updates(batch_frames: usize, is_cold_late: bool) -> (Vec<String>, usize) {
    let setup =
        Setup { lines_hz: vec![50.0], groups: Groups::Slot, window_s: 1, is_searching: true, bin_ns: 256 };
    let (permit, permits) = mpsc::sync_channel(0);
    let (described, descriptions) = mpsc::channel();
    let mut offered_hz = 1000.0;
    let cold_thread = ColdThread::start("test", &setup, move |update| {
        if is_cold_late {
            permits.recv().unwrap();
        }
        let Update { new_modules, tracked, ends_step, followed, takes_offer, spectrum_at_ns, .. } = update;
        let marks = format!("step {ends_step}, offer {takes_offer}, spectrum {spectrum_at_ns:?}");
        described.send(format!("{marks}: {new_modules:?} {tracked:?} {followed:?}")).unwrap();
        offered_hz += 1.0;
        spectrum_at_ns.map(|_| Some(Tracker::new(&[offered_hz], RowPer::Module, Isa::best())))
    });
    let mut tracking = LineTracking::new(&setup, cold_thread.unwrap());
    let mut waits = 0;
    let mut wait = || {
        waits += usize::from(permit.try_send(()).is_ok());
        std::thread::yield_now();
    };
    for _ in 0..2 {
        let run = Run { id: RunId::unique(), number: None, frame_ns: FRAME_NS as u32, under_way: false };
        tracking.control(Control::RunStart(run));
        for batch in Vec::from_iter(0..3000).chunks(batch_frames) {
            while !tracking.catch_up().unwrap() {
                wait();
            }
            for frame in batch.iter().filter(|&frame| frame % 1000 < 800) {
                let hit_frame = HitFrame {
                    number: *frame as u64,
                    time_ns: frame * FRAME_NS..(frame + 1) * FRAME_NS,
                    is_intact: frame % 7 > 0,
                    link_set: *frame as u32 % 20,
                    masked: 0,
                    fadc: 0..0,
                    dcrb: 0..0,
                };
                while !tracking.try_start_frame(&hit_frame) {
                    wait();
                }
                let word = HitWord::new(*frame as u32 * 5, 3, 100).0.to_be_bytes();
                tracking.add(Some((1, 3 + *frame as u8 % 3)), Words::new(&word, ByteOrder::Big));
            }
            tracking.end_batch(&(batch[0] * FRAME_NS..(batch[batch.len() - 1] + 1) * FRAME_NS));
        }
        while !tracking.catch_up().unwrap() {
            wait();
        }
        tracking.control(Control::RunEnd);
        while !tracking.catch_up().unwrap() {
            wait();
        }
    }
    (descriptions.try_iter().collect(), waits)
}

#[test]
fn updates_depend_only_on_the_frames() {
    let (expected, _) = updates(1, false);
    for mark in ["step true", "offer true", "spectrum Some"] {
        assert!(expected.iter().filter(|update| update.contains(mark)).count() >= 2, "{mark}");
    }
    for batch_frames in [1, 77, 3000] {
        let (late, waits) = updates(batch_frames, true);
        assert!(late == expected && waits == expected.len(), "{batch_frames}");
    }
}

#[test]
fn a_panic_of_the_cold_thread_fails_the_engine() {
    let setup =
        Setup { lines_hz: Vec::new(), groups: Groups::All, window_s: 1, is_searching: false, bin_ns: 65_536 };
    let cold_thread = ColdThread::start("test", &setup, |_| std::panic::resume_unwind(Box::new(())));
    let mut tracking = LineTracking::new(&setup, cold_thread.unwrap());
    tracking.control(Control::RunEnd);
    while let Ok(is_done) = tracking.catch_up() {
        assert!(!is_done);
        std::thread::yield_now();
    }
}
