//! Finds the part of a file that holds a range of frames, by bisection. Files have no index of their frames,
//! but a reader that starts anywhere finds the next record.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use readout_files::{ReadItem, Reader};
use readout_store::Role;
use readout_wire::control_event::Control;
use readout_wire::slice_scanner::Token;

use super::input_file::InputFile;
use crate::frame_builder::REORDER_FRAMES;
use crate::pipeline::{ALL_FRAMES, FrameNumbering};

/// Bisection stops at this distance, which is about that between two records.
const RESOLUTION_BYTES: u64 = 2 << 20;
/// A file that no recorder wrote is sampled once in this many bytes, within [`SAMPLES`], to see whether its
/// frame numbers only rise.
const BYTES_PER_SAMPLE: u64 = 32 << 20;
const SAMPLES: Range<u64> = 4..32;

/// What is found at one place in a file.
#[derive(Clone, Copy)]
struct Sample {
    /// Where the record starts.
    offset: u64,
    /// The lowest and the highest of the next frame numbers of the links, widened by how far frames may be
    /// out of order.
    lowest: u64,
    highest: u64,
}

struct Search<'a> {
    file: &'a mut InputFile,
    numbering: &'a FrameNumbering,
    length: u64,
    /// The samples so far, by offset.
    samples: Vec<Sample>,
    /// The run numbers in the control events that have been seen.
    runs: BTreeSet<u32>,
}

impl Search<'_> {
    /// Reads from `start` until some link has had two slices or, if `to_end`, until the file's end.
    fn sample(&mut self, start: u64, to_end: bool) -> io::Result<Option<Sample>> {
        let mut reader = self.file.preview(start)?;
        let mut numbering = self.numbering.clone();
        // The start of the first record, and whether it is a TCP link's prefix.
        let mut record: Option<(u64, bool)> = None;
        let mut links = BTreeSet::new();
        let mut frames: Option<(u64, u64)> = None;
        let mut disorder = REORDER_FRAMES;
        let mut is_complete = false;
        let mut has_more = true;
        while has_more && (to_end || !is_complete) {
            has_more = reader.read(|item| {
                let ReadItem::Token { offset, token, .. } = item else { return };
                match token {
                    Token::Control(Control::Prestart { run } | Control::End { run: run @ 1.., .. }, _) => {
                        self.runs.insert(run);
                    }
                    _ if is_complete => {}
                    // A reader that starts in mid-record first finds a block, and not the prefix before it.
                    Token::Preamble if record.is_none_or(|(_, is_prefix)| !is_prefix) => {
                        record = Some((offset, true));
                        links.clear();
                        frames = None;
                    }
                    Token::Block(_) | Token::Compressed(..) => record = record.or(Some((offset, false))),
                    Token::Frame(_) => disorder = 0,
                    Token::Slice(slice) if record.is_some() => {
                        if let Some(number) = numbering.with_offset(&slice) {
                            let (lowest, highest) = frames.unwrap_or((number, number));
                            frames = Some((lowest.min(number), highest.max(number)));
                            is_complete = !links.insert(slice.link());
                        }
                    }
                    _ => {}
                }
            })?;
        }
        let sample = record.zip(frames).map(|((offset, _), (lowest, highest))| Sample {
            offset: start + offset,
            lowest: lowest.saturating_sub(disorder),
            highest: highest + disorder,
        });
        self.samples.extend(sample);
        self.samples.sort_by_key(|sample| sample.offset);
        Ok(sample)
    }

    /// Samples the file until the place where `is_past` becomes true is known closely enough.
    fn bisect(&mut self, is_past: impl Fn(&Sample) -> bool) -> io::Result<()> {
        let first_past = self.samples.partition_point(|sample| !is_past(sample));
        let Some(mut low) = self.samples[..first_past].last().map(|sample| sample.offset) else {
            return Ok(());
        };
        let mut high = self.samples.get(first_past).map_or(self.length, |sample| sample.offset);
        while high.saturating_sub(low) > RESOLUTION_BYTES {
            let middle = low.midpoint(high) / 4 * 4;
            match self.sample(middle, false)? {
                Some(sample) if !is_past(&sample) => low = sample.offset,
                _ => high = middle,
            }
        }
        Ok(())
    }

    /// Whether all that has been seen fits a single run whose frame numbers rise.
    fn is_one_rising_run(&self) -> bool {
        let rises =
            |a: &Sample, b: &Sample| a.offset == b.offset || a.lowest + a.highest < b.lowest + b.highest;
        self.runs.len() <= 1 && self.samples.is_sorted_by(rises)
    }
}

/// Limits the reading of `file` to the part that can hold `frames`. A file is left to be read whole if it
/// cannot be entered in the middle, or if its frame numbers may not rise throughout.
pub fn seek_frames(file: &mut InputFile, frames: &Range<u64>, numbering: &FrameNumbering) -> io::Result<()> {
    let role = file.first_path().file_name().and_then(|name| Role::of_recorder_file(name.to_str()?));
    let Some(length) = file.length()? else { return Ok(()) };
    if *frames == ALL_FRAMES
        || role.is_some_and(|role| !role.holds_frames())
        || !Reader::can_enter_anywhere(file.first_path())?
    {
        return Ok(());
    }
    let mut search = Search { file, numbering, length, samples: Vec::new(), runs: BTreeSet::new() };
    let Some(first) = search.sample(0, false)? else { return Ok(()) };
    let follows_end = |sample: &Sample| sample.lowest >= frames.end;
    // A raw file holds only one run. The name of a triggered file proves nothing, as any file may have it.
    let is_raw = role == Some(Role::Raw);
    if is_raw && follows_end(&first) {
        search.file.part = Some(0..0);
        return Ok(());
    }
    search.sample(length.saturating_sub(RESOLUTION_BYTES) / 4 * 4, true)?;
    // Steps of the golden ratio cannot fall in step with runs of equal length.
    let count = if is_raw { 0 } else { (length / BYTES_PER_SAMPLE).clamp(SAMPLES.start, SAMPLES.end) };
    for step in 1..=count {
        let share = (step as f64 * 0.618_033_988_749_895).fract();
        search.sample((share * length as f64) as u64 / 4 * 4, false)?;
    }
    let may_follow_start = |sample: &Sample| sample.highest >= frames.start;
    for is_past in [&may_follow_start as &dyn Fn(&Sample) -> bool, &follows_end] {
        if search.is_one_rising_run() {
            search.bisect(is_past)?;
        }
    }
    if search.is_one_rising_run() {
        let later = || search.samples.iter().filter(|sample| sample.offset > first.offset);
        let start = later().rfind(|sample| !may_follow_start(sample)).map_or(0, |sample| sample.offset);
        let end = later().find(|sample| follows_end(sample)).map_or(length, |sample| sample.offset);
        file.part = Some(if follows_end(&first) { 0..0 } else { start..end });
    }
    Ok(())
}
