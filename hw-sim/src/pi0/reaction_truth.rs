//! Counts the reactions of `--scenario pi0`, and writes them to the `--truth-events` file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::kinematics::{Kind, Photon, Reaction};

const HEADING: &str = "run,kind,time_ns,accepted,energy1_gev,x1,y1,energy2_gev,x2,y2";
const CANNOT_WRITE: &str = "cannot write the file of --truth-events";

/// The `pi0` object of the truth file.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Truth {
    decays: u64,
    accepted_decays: u64,
    charged: u64,
    photons: u64,
}

pub struct ReactionTruth {
    totals: Truth,
    run: u32,
    /// The start of the current frame.
    timestamp_ns: u64,
    /// The reactions, with their times, whose frames have not been sent yet.
    waiting: VecDeque<(u64, Reaction)>,
    out: Option<BufWriter<File>>,
}

impl ReactionTruth {
    pub fn new(path: Option<&Path>) -> Result<Self> {
        let mut out = path.map(File::create).transpose().context(CANNOT_WRITE)?.map(BufWriter::new);
        out.iter_mut().try_for_each(|out| writeln!(out, "{HEADING}")).context(CANNOT_WRITE)?;
        Ok(Self { totals: Truth::default(), run: 0, timestamp_ns: 0, waiting: VecDeque::new(), out })
    }

    pub fn start(&mut self, run: u32, timestamp_ns: u64) {
        self.run = run;
        self.timestamp_ns = timestamp_ns;
        self.waiting.clear();
    }

    /// Adds a reaction. `time_ns` counts from the start of the current frame.
    pub fn add(&mut self, time_ns: f64, reaction: Reaction) {
        self.waiting.push_back((self.timestamp_ns + time_ns as u64, reaction));
    }

    /// Moves on to the next frame, and counts the reactions of the one that has been sent.
    pub fn end_frame(&mut self, frame_ns: u32) -> Result<()> {
        self.timestamp_ns += u64::from(frame_ns);
        while let Some((time_ns, reaction)) =
            self.waiting.pop_front_if(|(time_ns, _)| *time_ns < self.timestamp_ns)
        {
            let (kind, count) = match reaction.kind {
                Kind::Pi0 => ("pi0", &mut self.totals.decays),
                Kind::Charged => ("charged", &mut self.totals.charged),
                Kind::Photon => ("photon", &mut self.totals.photons),
            };
            let accepted = u64::from(reaction.is_accepted());
            *count += 1;
            self.totals.accepted_decays += accepted;
            if let Some(out) = &mut self.out {
                let [first, second] = reaction.photons.map(|photon| {
                    photon.map_or(",,".to_owned(), |Photon { gev, x, y }| format!("{gev:.4},{x:.3},{y:.3}"))
                });
                writeln!(out, "{},{kind},{time_ns},{accepted},{first},{second}", self.run)
                    .context(CANNOT_WRITE)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Truth> {
        self.out.iter_mut().try_for_each(Write::flush).context(CANNOT_WRITE)?;
        Ok(self.totals)
    }
}
