//! Totals the hits that each particle left in the calorimeter, and writes them to the `--truth-events` file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use readout_wire::hit_word::{HitWord, MAX_CHARGE, TICK_NS};
use serde::Serialize;

use super::MAX_PULSE_OFFSET_NS;
use super::geometry::Position;

const COLUMNS: &str = "run,kind,time_ns,start_ns,end_ns,hits,charge,rows,findable,column,row";

/// The truth file counts a muon as findable by an analysis if it has hits in at least this many rows of
/// crystals.
const FINDABLE_ROWS: u32 = 4;

#[derive(Clone, Copy)]
pub enum Kind {
    Beam,
    Muon,
}

/// The numbers of particles, noise hits, saturated hits and pulses lost to dead time, for the truth file.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    electrons: u64,
    muons: u64,
    findable_muons: u64,
    noise_hits: u64,
    saturated_hits: u64,
    pub lost_to_dead_time: u64,
}

/// One particle, and the totals of the hits that it has left so far.
struct Particle {
    kind: Kind,
    position: Position,
    time_ns: u64,
    /// The times of the particle's first and last hits.
    span_ns: Option<(u64, u64)>,
    hits: u32,
    charge: u32,
    /// A bit mask of the crystal rows in which the particle has a hit.
    rows: u8,
}

/// The particles whose hits are still being totalled, and the file to which finished ones are written.
#[derive(Default)]
pub struct ParticleTruth {
    pub totals: Totals,
    run: u32,
    /// The start of the current frame.
    timestamp_ns: u64,
    /// The particles that may still get a hit, in time order.
    open: VecDeque<Particle>,
    /// The serial number of the first particle in `open`. Serial numbers wrap around.
    first: u32,
    out: Option<(BufWriter<File>, PathBuf)>,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl ParticleTruth {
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
        self.run = run;
        self.timestamp_ns = timestamp_ns;
        Ok(())
    }

    /// The serial number that the next particle passed to [`Self::open`] will have.
    pub fn next_particle(&self) -> u32 {
        self.first.wrapping_add(self.open.len() as u32)
    }

    /// Adds a particle with no hits yet. `time_ns` counts from the start of the current frame.
    pub fn open(&mut self, kind: Kind, time_ns: f64, position: Position) {
        let time_ns = self.timestamp_ns + time_ns as u64;
        self.open.push_back(Particle { kind, position, time_ns, span_ns: None, hits: 0, charge: 0, rows: 0 });
    }

    /// Adds a hit in the crystal row `row` to its particle's totals, or counts it as noise.
    pub fn hit(&mut self, hit: HitWord, row: usize, number: Option<u32>) {
        self.totals.saturated_hits += u64::from(u32::from(hit.charge()) == MAX_CHARGE);
        let Some(number) = number else {
            self.totals.noise_hits += 1;
            return;
        };
        let particle = &mut self.open[number.wrapping_sub(self.first) as usize];
        let time_ns = self.timestamp_ns + u64::from(hit.tick() * TICK_NS);
        let (start_ns, end_ns) = particle.span_ns.unwrap_or((time_ns, time_ns));
        particle.span_ns = Some((start_ns.min(time_ns), end_ns.max(time_ns)));
        particle.hits += 1;
        particle.charge += u32::from(hit.charge());
        particle.rows |= 1 << row;
    }

    /// Moves on to the next frame, and writes out the particles that can get no more hits.
    pub fn end_frame(&mut self, frame_ns: u32) -> Result<()> {
        self.timestamp_ns += u64::from(frame_ns);
        // Allow one extra tick, because the particles' times are rounded.
        let cutoff_ns = self.timestamp_ns.saturating_sub(MAX_PULSE_OFFSET_NS as u64 + u64::from(TICK_NS));
        while let Some(particle) = self.open.pop_front_if(|particle| particle.time_ns < cutoff_ns) {
            self.close(&particle)?;
        }
        Ok(())
    }

    fn close_all(&mut self) -> Result<()> {
        // Particles are generated slightly ahead of the frames. Drop those that fall after the last frame and
        // left no hit.
        self.open.retain(|particle| particle.time_ns < self.timestamp_ns || particle.hits > 0);
        std::mem::take(&mut self.open).iter().try_for_each(|particle| self.close(particle))
    }

    fn close(&mut self, particle: &Particle) -> Result<()> {
        self.first = self.first.wrapping_add(1);
        let &Particle { time_ns, hits, charge, position: Position { column, row }, .. } = particle;
        let rows = particle.rows.count_ones();
        let (kind, findable) = match particle.kind {
            Kind::Beam => {
                self.totals.electrons += 1;
                ("beam", u8::from(hits > 0))
            }
            Kind::Muon => {
                self.totals.muons += 1;
                self.totals.findable_muons += u64::from(rows >= FINDABLE_ROWS);
                ("muon", u8::from(rows >= FINDABLE_ROWS))
            }
        };
        let Some((out, path)) = &mut self.out else { return Ok(()) };
        let run = self.run;
        let (start_ns, end_ns) = particle.span_ns.unwrap_or((time_ns, time_ns));
        writeln!(
            out,
            "{run},{kind},{time_ns},{start_ns},{end_ns},{hits},{charge},{rows},{findable},\
             {column:.3},{row:.3}"
        )
        .with_context(|| cannot_write(path))
    }

    pub fn finish(mut self) -> Result<Totals> {
        self.close_all()?;
        if let Some((out, path)) = &mut self.out {
            out.flush().with_context(|| cannot_write(path))?;
        }
        Ok(self.totals)
    }
}
