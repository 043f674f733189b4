//! `--scenario pi0`: a parametrised model of a calorimeter behind a target, with two paddles that see the
//! target's recoil and a veto in front of the calorimeter. configs/pi0-map.csv is its channel map.

mod kinematics;
mod reaction_truth;

use std::path::Path;

use anyhow::Result;
use clap::Args;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use readout_wire::Words;
use readout_wire::hit_word::{MAX_CHARGE, Port, TICK_NS};

use self::kinematics::{COLUMNS, Kind, Photon, ROWS, Reaction};
use self::reaction_truth::ReactionTruth;
pub use self::reaction_truth::Truth;
use crate::calorimeter::{Arrivals, CONFLICTING_FLAGS};
use crate::fadc::Fadc;
use crate::flag_parsers::{MAX_HZ, within};
use crate::hit_generator_trait::Detector;
use crate::workload::Shape;

/// Five crates with one link each.
pub const SHAPE: Shape = Shape { hits: 0, shower_hits: 1, crates: 5, links: 1, ports: 16 };

/// Channels are numbered through the crates, ports and inputs: first the crystals row by row, and then these.
const CRYSTALS: usize = COLUMNS * ROWS;
const PADDLES: [usize; 2] = [CRYSTALS, CRYSTALS + 1];
const VETO: usize = CRYSTALS + 2;
const CHANNELS: usize = CRYSTALS + 3;

const COUNTS_PER_GEV: f64 = 2000.0;
const THRESHOLD_COUNTS: f64 = 5.0;
/// The mean amount by which a noise hit's charge exceeds the threshold.
const NOISE_COUNTS: f64 = 5.0;
/// The mean charge of a particle in a scintillator.
const SCINTILLATOR_COUNTS: f64 = 400.0;
const JITTER_NS: f64 = 2.0;
/// How much later than the calorimeter the paddles see the recoil.
const RECOIL_NS: f64 = 12.0;
/// Reactions are generated this far past a frame's end, because their earliest pulses may be in the frame.
const LOOK_AHEAD_NS: f64 = 100.0;
/// The two parts of a shower's transverse profile: each one's share of the energy, and the scale of its
/// logistic distribution in crystal widths.
const PROFILE: [(f64, f64); 2] = [(0.85, 0.15), (0.15, 0.45)];
/// A shower reaches this many crystals to each side of the one that it strikes.
const REACH: usize = 3;
/// The relative fluctuation of a crystal's energy at 1 GeV.
const STOCHASTIC_TERM: f64 = 0.025;

#[derive(Clone, Debug, Args)]
#[group(requires = "scenario", conflicts_with_all = CONFLICTING_FLAGS)]
pub struct Pi0Settings {
    /// The rate of neutral pions, each with a recoil in both paddles
    #[arg(long, default_value_t = 2000.0, value_parser = within(0.0, MAX_HZ), value_name = "HZ")]
    decay_hz: f64,
    /// The rate of charged particles, which cross the veto and make a shower, each with a recoil
    #[arg(long, default_value_t = 3000.0, value_parser = within(0.0, MAX_HZ), value_name = "HZ")]
    charged_hz: f64,
    /// The rate of single photons with no recoil
    #[arg(long, default_value_t = 20_000.0, value_parser = within(0.0, MAX_HZ), value_name = "HZ")]
    photon_hz: f64,
    /// The rate of noise hits in each of the 1,083 channels
    #[arg(long, default_value_t = 15_000.0, value_parser = within(0.0, 200_000.0), value_name = "HZ")]
    dark_hz: f64,
}

/// The model. Its times count from the start of the current frame.
pub struct Experiment {
    frame_ns: u32,
    reactions: [(Kind, Arrivals); 3],
    /// The noise of all channels together.
    noise: Arrivals,
    fadcs: Vec<Fadc>,
    truth: ReactionTruth,
}

fn new_fadcs() -> Vec<Fadc> {
    (0..CHANNELS.div_ceil(16)).map(|module| Fadc::new(Port::from_index(module as u8 % 16).slot())).collect()
}

/// Adds a pulse to a channel, if it is above the threshold.
fn pulse(fadcs: &mut [Fadc], channel: usize, time_ns: f64, counts: f64) {
    if counts >= THRESHOLD_COUNTS {
        let charge = counts.round().min(MAX_CHARGE.into()) as u16;
        fadcs[channel / 16].pulse(time_ns, (channel % 16) as u8, charge, None);
    }
}

fn normal(random: &mut Random) -> f64 {
    random.sample(StandardNormal)
}

/// Returns the crystals along one axis that a shower at `centre` reaches, each with its share of both parts
/// of the profile.
fn strips(centre: f64, count: usize) -> Vec<(usize, [f64; 2])> {
    let first = (centre.round() - REACH as f64).max(0.0) as usize;
    let end = ((centre.round() + REACH as f64 + 1.0) as usize).min(count);
    let below = |edge: f64, scale: f64| 1.0 / (1.0 + ((centre - edge) / scale).exp());
    let shares = |index: usize| {
        PROFILE.map(|(_, scale)| below(index as f64 + 0.5, scale) - below(index as f64 - 0.5, scale))
    };
    (first..end).map(|index| (index, shares(index))).collect()
}

fn shower(fadcs: &mut [Fadc], Photon { gev, x, y }: Photon, time_ns: f64, random: &mut Random) {
    let columns = strips(x, COLUMNS);
    for (row, down) in strips(y, ROWS) {
        for (column, across) in &columns {
            let mean_gev = gev * (0..2).map(|part| PROFILE[part].0 * across[part] * down[part]).sum::<f64>();
            // Below this, no fluctuation reaches the threshold.
            if mean_gev * COUNTS_PER_GEV > THRESHOLD_COUNTS / 10.0 {
                let gev = mean_gev + STOCHASTIC_TERM * mean_gev.sqrt() * normal(random);
                pulse(
                    fadcs,
                    row * COLUMNS + column,
                    time_ns + JITTER_NS * normal(random),
                    gev * COUNTS_PER_GEV,
                );
            }
        }
    }
}

impl Experiment {
    pub fn new(
        settings: &Pi0Settings,
        truth_events: Option<&Path>,
        frame_ns: u32,
        seed: u64,
    ) -> Result<Self> {
        let mut streams = Random::seed_from_u64(seed);
        let mut arrivals = |rate_hz| {
            streams.jump();
            Arrivals::new(rate_hz, Vec::new(), streams.clone())
        };
        let Pi0Settings { decay_hz, charged_hz, photon_hz, dark_hz } = *settings;
        let rates = [(Kind::Pi0, decay_hz), (Kind::Charged, charged_hz), (Kind::Photon, photon_hz)];
        Ok(Self {
            frame_ns,
            reactions: rates.map(|(kind, rate_hz)| (kind, arrivals(rate_hz))),
            noise: arrivals(dark_hz * CHANNELS as f64),
            fadcs: new_fadcs(),
            truth: ReactionTruth::new(truth_events)?,
        })
    }

    fn make_reactions(&mut self) {
        while let Some((kind, arrivals)) =
            self.reactions.iter_mut().min_by(|a, b| a.1.next_ns.total_cmp(&b.1.next_ns))
            && let Some(time_ns) = arrivals.take_before(f64::from(self.frame_ns) + LOOK_AHEAD_NS)
        {
            let random = &mut arrivals.random;
            let reaction = Reaction::draw(*kind, random);
            for &photon in reaction.photons.iter().flatten() {
                shower(&mut self.fadcs, photon, time_ns, random);
            }
            let paddles =
                PADDLES.into_iter().filter(|_| *kind != Kind::Photon).map(|paddle| (paddle, RECOIL_NS));
            for (channel, delay_ns) in paddles.chain((*kind == Kind::Charged).then_some((VETO, 0.0))) {
                let counts = SCINTILLATOR_COUNTS * (0.25 * normal(random)).exp();
                pulse(&mut self.fadcs, channel, time_ns + delay_ns + JITTER_NS * normal(random), counts);
            }
            self.truth.add(time_ns, reaction);
        }
    }

    pub fn finish(self) -> Result<Truth> {
        self.truth.finish()
    }
}

impl Detector for Experiment {
    fn start(&mut self, run: u32, timestamp_ns: u64) -> Result<()> {
        self.fadcs = new_fadcs();
        self.reactions.iter_mut().for_each(|(_, arrivals)| arrivals.start(timestamp_ns));
        self.noise.start(timestamp_ns);
        self.truth.start(run, timestamp_ns);
        Ok(())
    }

    fn advance(&mut self) -> Result<()> {
        self.make_reactions();
        while let Some(time_ns) = self.noise.take_before(self.frame_ns.into()) {
            let random = &mut self.noise.random;
            let counts = THRESHOLD_COUNTS + NOISE_COUNTS * random.sample::<f64, _>(Exp1);
            pulse(&mut self.fadcs, random.random_range(0..CHANNELS), time_ns, counts);
        }
        for fadc in &mut self.fadcs {
            fadc.read_out(self.frame_ns / TICK_NS, |_, _| {});
        }
        self.reactions.iter_mut().for_each(|(_, arrivals)| arrivals.end_frame(self.frame_ns));
        self.noise.end_frame(self.frame_ns);
        self.truth.end_frame(self.frame_ns)
    }

    fn payloads(&self, link: usize) -> impl Iterator<Item = (Port, Words<'_>)> + Clone {
        self.fadcs.iter().skip(16 * link).take(16).map(Fadc::payload)
    }
}
