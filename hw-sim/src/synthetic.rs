//! The feed that makes its hits up.

use std::sync::atomic::{AtomicBool, Ordering};

use readout_wire::slice::{SliceHeader, TimeSlice};
use readout_wire::{ByteOrder, Words};

use crate::sender::Sender;
use crate::workload::Table;
use crate::{Options, Truth};

pub fn play(options: &Options, stop: &AtomicBool) -> anyhow::Result<Truth> {
    let (shape, frames) = (options.shape(), options.frames_per_run());
    let table = Table::new(shape, frames.saturating_mul(options.runs.into()), options.frame_ns, options.seed);
    let mut sender = Sender::open(options, (0..shape.all_links()).map(|link| shape.link(link)).collect())?;
    let (mut bytes, mut content) = (Vec::new(), 0);
    for run in (0..options.runs).take_while(|_| !stop.load(Ordering::Relaxed)) {
        sender.start_run(options.run.wrapping_add(run))?;
        // The frames since the count last started.
        let mut counted = 0;
        for index in (0..frames).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let restart = options.faults.restart.filter(|when| index >= when.frame);
            let is_alone = restart.is_some_and(|when| when.link.is_some()) && shape.all_links() > 1;
            if restart.is_some_and(|when| index == when.frame) && !is_alone {
                sender.restart_count();
                counted = 0;
            }
            sender.wait(1)?;
            for link in 0..shape.all_links() {
                let restart = restart.filter(|when| when.is_on(link));
                let number = restart.map_or(options.first_frame + index, |when| index - when.frame);
                let ((roc, status), timestamp_ns) = (shape.link(link), number * u64::from(options.frame_ns));
                bytes.clear();
                SliceHeader { roc, status, frame: number as u32, timestamp_ns }
                    .write(&mut bytes, table.payloads(content, link));
                let slice = TimeSlice::parse(Words::new(&bytes, ByteOrder::Big))?;
                sender.slice(link, index, &slice, !(is_alone && restart.is_some()))?;
            }
            sender.end_frame()?;
            (content, counted) = (content + 1, counted + 1);
        }
        sender.end_run(counted)?;
    }
    sender.finish()
}
