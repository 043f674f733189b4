//! What each particle left in the calorimeter.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use readout_wire::hit::{HitWord, MAX_CHARGE, TICK_NS};
use serde::Serialize;

use super::{Position, REACH_NS};

const COLUMNS: &str = "run,kind,time_ns,start_ns,end_ns,hits,charge,rows,findable,column,row";

/// A muon is findable if it has hits in this many rows.
const FINDABLE_ROWS: u32 = 4;

#[derive(Clone, Copy)]
pub enum Kind {
    Beam,
    Muon,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    electrons: u64,
    muons: u64,
    findable_muons: u64,
    noise_hits: u64,
    saturated_hits: u64,
    pub lost_to_dead_time: u64,
}

struct Label {
    kind: Kind,
    position: Position,
    time_ns: u64,
    /// Of the first and last hit.
    span_ns: Option<(u64, u64)>,
    hits: u32,
    charge: u32,
    /// A bit for each row with a hit.
    rows: u8,
}

#[derive(Default)]
pub struct Labels {
    pub tally: Tally,
    run: u32,
    /// The start of the frame in hand.
    timestamp_ns: u64,
    /// The particles that may yet get a hit, in time order.
    open: VecDeque<Label>,
    /// The number of the first of them. Numbers wrap.
    first: u32,
    out: Option<(BufWriter<File>, PathBuf)>,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl Labels {
    pub fn new(path: Option<&Path>) -> Result<Self> {
        let out = path.map(|path| {
            let mut out = BufWriter::new(File::create(path).with_context(|| cannot_write(path))?);
            writeln!(out, "{COLUMNS}")?;
            anyhow::Ok((out, path.to_owned()))
        });
        Ok(Self { out: out.transpose()?, ..Self::default() })
    }

    pub fn start(&mut self, run: u32, timestamp_ns: u64) -> Result<()> {
        self.close_all()?;
        (self.run, self.timestamp_ns) = (run, timestamp_ns);
        Ok(())
    }

    /// The number of the next particle to be opened.
    pub fn next_particle(&self) -> u32 {
        self.first.wrapping_add(self.open.len() as u32)
    }

    /// `time_ns` counts from the start of the frame in hand.
    pub fn open(&mut self, kind: Kind, time_ns: f64, position: Position) {
        let time_ns = self.timestamp_ns + time_ns as u64;
        self.open.push_back(Label { kind, position, time_ns, span_ns: None, hits: 0, charge: 0, rows: 0 });
    }

    pub fn hit(&mut self, hit: HitWord, row: usize, particle: Option<u32>) {
        self.tally.saturated_hits += u64::from(u32::from(hit.charge()) == MAX_CHARGE);
        let Some(particle) = particle else { return self.tally.noise_hits += 1 };
        let label = &mut self.open[particle.wrapping_sub(self.first) as usize];
        let time_ns = self.timestamp_ns + u64::from(hit.tick() * TICK_NS);
        let (start_ns, end_ns) = label.span_ns.unwrap_or((time_ns, time_ns));
        label.span_ns = Some((start_ns.min(time_ns), end_ns.max(time_ns)));
        label.hits += 1;
        label.charge += u32::from(hit.charge());
        label.rows |= 1 << row;
    }

    pub fn end_frame(&mut self, frame_ns: u32) -> Result<()> {
        self.timestamp_ns += u64::from(frame_ns);
        // A tick to spare, since the labels' times are rounded.
        let settled_ns = self.timestamp_ns.saturating_sub(REACH_NS as u64 + u64::from(TICK_NS));
        while let Some(label) = self.open.pop_front_if(|label| label.time_ns < settled_ns) {
            self.close(&label)?;
        }
        Ok(())
    }

    fn close_all(&mut self) -> Result<()> {
        // Particles are made a little ahead of the frames, and some of them now never come.
        self.open.retain(|label| label.time_ns < self.timestamp_ns || label.hits > 0);
        std::mem::take(&mut self.open).iter().try_for_each(|label| self.close(label))
    }

    fn close(&mut self, label: &Label) -> Result<()> {
        self.first = self.first.wrapping_add(1);
        let &Label { time_ns, hits, charge, position: Position { column, row }, .. } = label;
        let rows = label.rows.count_ones();
        let (kind, findable) = match label.kind {
            Kind::Beam => {
                self.tally.electrons += 1;
                ("beam", u8::from(hits > 0))
            }
            Kind::Muon => {
                self.tally.muons += 1;
                self.tally.findable_muons += u64::from(rows >= FINDABLE_ROWS);
                ("muon", u8::from(rows >= FINDABLE_ROWS))
            }
        };
        let Some((out, path)) = &mut self.out else { return Ok(()) };
        let run = self.run;
        let (start_ns, end_ns) = label.span_ns.unwrap_or((time_ns, time_ns));
        writeln!(
            out,
            "{run},{kind},{time_ns},{start_ns},{end_ns},{hits},{charge},{rows},{findable},{column:.3},{row:.3}"
        )
        .with_context(|| cannot_write(path))
    }

    pub fn finish(mut self) -> Result<Tally> {
        self.close_all()?;
        if let Some((out, path)) = &mut self.out {
            out.flush().with_context(|| cannot_write(path))?;
        }
        Ok(self.tally)
    }
}
