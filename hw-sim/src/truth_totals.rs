//! Computes the *truth*: the totals and the list of hits that a correct receiver should report for the data
//! that was sent.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use readout_wire::hit_word::{HitWord, Port, TICK_NS};
use readout_wire::time_slice::TimeSlice;
use serde::Serialize;

use crate::faults::BitFlip;
use crate::{Options, SendTimes, calorimeter};

/// A frame is counted as complete or partial once this many later ones have begun. Only a replay sends frames
/// out of order.
const OPEN_FRAMES: usize = 4096;

/// The totals of what was sent, which `--truth` writes as JSON.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Truth {
    /// The version of the JSON format.
    pub version: u32,
    /// The number of runs that a receiver should count.
    pub runs: u64,
    /// The number of links that were emulated.
    pub links: usize,
    /// The numbers of expected, complete, partial and lost frames that a receiver should report.
    pub frames: Frames,
    /// The number of slices with each outcome, such as intact, lost or corrupt.
    pub slices: Slices,
    /// The number of hits that a receiver should decode. With `--replay`, every payload word is counted as a
    /// hit.
    pub hits: u64,
    /// The mean rate at which frames were sent.
    pub frames_per_second: f64,
    /// The calorimeter's parameters and totals, with `--scenario desy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detector: Option<calorimeter::Truth>,
    /// The totals of `--scenario pi0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pi0: Option<crate::pi0::Truth>,
    /// When the frames were sent, if [`Options::timed_frames`] asked for that.
    #[serde(skip)]
    pub send_times: SendTimes,
}

/// The number of frames that a receiver should expect, and how many of them are complete, partial or lost.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Frames {
    pub expected: u64,
    pub complete: u64,
    pub partial: u64,
    pub lost: u64,
}

/// The number of slices with each outcome, such as intact, lost or corrupt.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Slices {
    pub intact: u64,
    pub lost: u64,
    pub corrupt: u64,
    pub with_bad_hit: u64,
    pub wild: u64,
    /// Slices that fit in no frame, because their link restarted its frame count while the other links did
    /// not.
    pub unbuilt: u64,
}

impl fmt::Display for Truth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Frames { expected, complete, partial, lost } = self.frames;
        let hits = self.hits;
        let rate = self.frames_per_second;
        let links = self.links;
        let plural = if links == 1 { "" } else { "s" };
        write!(f, "sent {expected} frames ({complete} complete, {partial} partial, {lost} lost) ")?;
        write!(f, "with {hits} hits on {links} link{plural}, at {rate:.0} frames/s")
    }
}

/// Accumulates the [`Truth`] as slices are sent, and writes the `--truth-hits` file.
pub struct TruthCounter {
    pub truth: Truth,
    frame_ns: u64,
    /// The number of usable slices of each recent frame, by frame number.
    open: BTreeMap<u64, usize>,
    /// This run's lowest and highest frames with a usable slice.
    span: Option<(u64, u64)>,
    hits: Option<BufWriter<File>>,
}

impl TruthCounter {
    pub fn new(links: usize, options: &Options) -> Result<Self> {
        let hits = options.truth_hits.as_ref().map(|path| {
            let mut out = BufWriter::new(
                File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
            );
            writeln!(out, "frame,roc,port,slot,channel,charge,time_ns")?;
            anyhow::Ok(out)
        });
        let send_times = SendTimes::new(options.timed_frames);
        let truth = Truth { version: 1, links, send_times, ..Truth::default() };
        Ok(Self {
            truth,
            frame_ns: options.frame_ns.into(),
            open: BTreeMap::new(),
            span: None,
            hits: hits.transpose()?,
        })
    }

    /// Counts a slice that was sent with no packet dropped, and writes its hits to the `--truth-hits` file.
    /// `bit_flip` is the corruption that was applied to the slice, if any.
    pub fn count_sent(&mut self, slice: &TimeSlice<'_>, bit_flip: Option<BitFlip>) -> Result<()> {
        let slices = &mut self.truth.slices;
        match bit_flip {
            None => slices.intact += 1,
            Some(BitFlip { is_in_hit: true, .. }) => slices.with_bad_hit += 1,
            Some(_) => {
                slices.corrupt += 1;
                return Ok(());
            }
        }
        let frame = slice.timestamp_ns() / self.frame_ns;
        self.truth.hits += slice.payload_words() as u64 - u64::from(bit_flip.is_some());
        self.span = Some(self.span.map_or((frame, frame), |(low, high)| (low.min(frame), high.max(frame))));
        *self.open.entry(frame).or_default() += 1;
        self.close_frames(OPEN_FRAMES);

        let Some(out) = &mut self.hits else { return Ok(()) };
        for payload in slice.payloads() {
            let roc = slice.link().roc;
            let port = payload.tag;
            let slot = Port::new(port).map_or(0, |port| port.slot().0);
            let words = (payload.first_word..).zip(payload.hits.iter().map(HitWord));
            for (_, hit) in words.filter(|&(index, _)| bit_flip.is_none_or(|bit_flip| bit_flip.word != index))
            {
                let time_ns = slice.timestamp_ns() + u64::from(hit.tick() * TICK_NS);
                writeln!(out, "{frame},{roc},{port},{slot},{},{},{time_ns}", hit.channel(), hit.charge())?;
            }
        }
        Ok(())
    }

    /// Counts each frame in `open` as complete or partial and removes it, except for the newest `keep`
    /// frames.
    fn close_frames(&mut self, keep: usize) {
        while self.open.len() > keep
            && let Some((_, slices)) = self.open.pop_first()
        {
            let frames = &mut self.truth.frames;
            if slices >= self.truth.links {
                frames.complete += 1;
            } else {
                frames.partial += 1;
            }
        }
    }

    /// Ends a run. `announced` is the frame count in its End event, or 0 if it has none. Without an End
    /// event, a receiver cannot know of frames that were lost before the first frame it received or after the
    /// last.
    pub fn end_run(&mut self, announced: u64) {
        self.close_frames(0);
        let frames = &mut self.truth.frames;
        frames.expected += self.span.take().map_or(0, |(low, high)| high - low + 1).max(announced);
        frames.lost = frames.expected.saturating_sub(frames.complete + frames.partial);
        self.truth.runs += 1;
    }

    pub fn finish(self, frames_per_second: f64) -> Result<Truth> {
        self.hits.map(BufWriter::into_inner).transpose()?;
        Ok(Truth { frames_per_second, ..self.truth })
    }
}
