//! What was sent, in the terms in which a receiver should account for it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use readout_wire::hit::{HitWord, Port, TICK_NS};
use readout_wire::slice::TimeSlice;
use serde::Serialize;

use crate::faults::Flaw;
use crate::{Options, SendTimes, desy};

/// A frame is closed once this many later ones have begun. Only a replay sends frames out of order.
const OPEN_FRAMES: usize = 4096;

/// The truth file. docs/hw-sim.md defines each field.
#[derive(Clone, Debug, Default, Serialize)]
#[allow(missing_docs, reason = "see above")]
pub struct Truth {
    pub version: u32,
    pub runs: u64,
    pub links: usize,
    pub frames: Frames,
    pub slices: Slices,
    pub hits: u64,
    pub frames_per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detector: Option<desy::Truth>,
    #[serde(skip)]
    pub send_times: SendTimes,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Frames {
    pub expected: u64,
    pub complete: u64,
    pub partial: u64,
    pub lost: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Slices {
    pub intact: u64,
    pub lost: u64,
    pub corrupt: u64,
    pub with_bad_hit: u64,
    pub wild: u64,
    pub unbuilt: u64,
}

impl fmt::Display for Truth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Frames { expected, complete, partial, lost } = self.frames;
        let hits = self.hits;
        let rate = self.frames_per_second;
        let links = self.links;
        let s = if links == 1 { "" } else { "s" };
        write!(f, "sent {expected} frames ({complete} complete, {partial} partial, {lost} lost) ")?;
        write!(f, "with {hits} hits on {links} link{s}, at {rate:.0} frames/s")
    }
}

pub struct Ledger {
    pub truth: Truth,
    frame_ns: u64,
    /// The usable slices of each recent frame.
    open: BTreeMap<u64, usize>,
    /// This run's lowest and highest frames with a usable slice.
    span: Option<(u64, u64)>,
    hits: Option<BufWriter<File>>,
}

impl Ledger {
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

    /// Notes a slice that went out whole.
    pub fn sent(&mut self, slice: &TimeSlice<'_>, flaw: Option<Flaw>) -> Result<()> {
        let slices = &mut self.truth.slices;
        match flaw {
            None => slices.intact += 1,
            Some(Flaw { is_in_hit: true, .. }) => slices.with_bad_hit += 1,
            Some(_) => {
                slices.corrupt += 1;
                return Ok(());
            }
        }
        let frame = slice.timestamp_ns() / self.frame_ns;
        self.truth.hits += slice.payload_words() as u64 - u64::from(flaw.is_some());
        self.span = Some(self.span.map_or((frame, frame), |(low, high)| (low.min(frame), high.max(frame))));
        *self.open.entry(frame).or_default() += 1;
        self.close_frames(OPEN_FRAMES);

        let Some(out) = &mut self.hits else { return Ok(()) };
        for payload in slice.payloads() {
            let (roc, port, slot) =
                (slice.link().roc, payload.tag, Port::new(payload.tag).map_or(0, |port| port.slot().0));
            let words = (payload.first_word..).zip(payload.hits.iter().map(HitWord));
            for (_, hit) in words.filter(|&(index, _)| flaw.is_none_or(|flaw| flaw.word != index)) {
                let time_ns = slice.timestamp_ns() + u64::from(hit.tick() * TICK_NS);
                writeln!(out, "{frame},{roc},{port},{slot},{},{},{time_ns}", hit.channel(), hit.charge())?;
            }
        }
        Ok(())
    }

    fn close_frames(&mut self, keep: usize) {
        while self.open.len() > keep
            && let Some((_, slices)) = self.open.pop_first()
        {
            let frames = &mut self.truth.frames;
            *if slices >= self.truth.links { &mut frames.complete } else { &mut frames.partial } += 1;
        }
    }

    /// Ends a run whose End event announces `announced` frames. Without one, a receiver cannot know of
    /// frames that were lost before its first or after its last.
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
