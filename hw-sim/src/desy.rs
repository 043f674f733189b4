//! `--scenario desy`: a parametrised model of a 5×5 PbWO4 calorimeter in an electron beam.
//!
//! Particles and noise make pulses, the FADCs make hits of them, and the labels say what each particle left.

mod arrivals;
mod channel;
mod fadc;
mod labels;
mod muon;
mod settings;
mod shower;

use anyhow::Result;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use readout_wire::Words;
use readout_wire::hit::{Port, TICK_NS};
use serde::Serialize;

use self::arrivals::Arrivals;
use self::channel::Channel;
use self::fadc::Fadc;
use self::labels::{Kind, Labels, Tally};
pub use self::settings::{EXCLUDES, Settings};
use self::shower::Showers;
use crate::Options;
use crate::synthetic::Detector;

/// Crystals along each edge. They are numbered row by row.
const SIDE: usize = 5;
const CRYSTALS: usize = SIDE * SIDE;

/// No pulse is further than this from its particle, whatever its offset and jitter.
const REACH_NS: f64 = 2000.0;

/// How far a noise hit is above its threshold, on average.
const NOISE_COUNTS: f64 = 15.0;

/// A place on the array's face, in crystals. The centre of the first is 0, 0.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Position {
    column: f64,
    row: f64,
}

/// What went in, and what came of it. docs/hw-sim.md defines each field.
#[derive(Clone, Debug, Serialize)]
pub struct Truth {
    #[serde(flatten)]
    settings: Settings,
    peak: f64,
    sigma: f64,
    muon_peak: f64,
    #[serde(flatten)]
    tally: Tally,
    channels: Vec<Channel>,
}

/// Times are kept from the start of the frame in hand, so a long run loses no precision.
pub struct Calorimeter {
    settings: Settings,
    frame_ns: u32,
    links: usize,
    channels: Vec<Channel>,
    showers: Showers,
    beam: Arrivals,
    muons: Arrivals,
    /// By crystal.
    noise: Vec<Arrivals>,
    fadcs: [Fadc; 2],
    labels: Labels,
}

impl Calorimeter {
    pub fn new(options: &Options) -> Result<Self> {
        let settings = options.desy.clone();
        let channels = channel::all(&options.desy);
        // Each source has its own stream, so that changing one does not move another.
        let mut streams = Random::seed_from_u64(options.seed);
        let mut stream = || {
            streams.jump();
            streams.clone()
        };
        let hum = |channel: &Channel| {
            settings
                .hum
                .iter()
                .filter(|wave| wave.slot.is_none_or(|slot| slot == channel.slot))
                .copied()
                .collect()
        };
        Ok(Self {
            frame_ns: options.frame_ns,
            links: options.shape().total_links(),
            showers: Showers::new(&settings, &channels, &mut stream()),
            beam: Arrivals::new(settings.beam_hz, settings.beam_structure.clone(), stream()),
            muons: Arrivals::new(settings.muon_hz, Vec::new(), stream()),
            noise: channels
                .iter()
                .map(|channel| Arrivals::new(channel.noise_hz, hum(channel), stream()))
                .collect(),
            fadcs: channel::SLOTS.map(Fadc::new),
            labels: Labels::new(settings.truth_events.as_deref())?,
            channels,
            settings,
        })
    }

    fn sources(&mut self) -> impl Iterator<Item = &mut Arrivals> {
        self.noise.iter_mut().chain([&mut self.beam, &mut self.muons])
    }

    /// Makes the pulses of every particle that comes before `until_ns`.
    fn make_particles(&mut self, until_ns: f64) {
        loop {
            let (kind, source) = if self.beam.next_ns <= self.muons.next_ns {
                (Kind::Beam, &mut self.beam)
            } else {
                (Kind::Muon, &mut self.muons)
            };
            let Some(time_ns) = source.before(until_ns) else { return };
            let particle = Some(self.labels.next_particle());
            let deposit = |random: &mut Random, crystal: usize, counts: f64| {
                let channel = &self.channels[crystal];
                if let Some(charge) = channel.charge(counts * channel.gain) {
                    let jitter_ns = self.settings.jitter_ns * random.sample::<f64, _>(StandardNormal);
                    let time_ns = time_ns + (channel.offset_ns + jitter_ns).clamp(-REACH_NS, REACH_NS);
                    self.fadcs[crystal / 16].pulse(time_ns, channel.channel, charge, particle);
                }
            };
            let position = match kind {
                Kind::Beam => self.showers.draw(&mut source.random, deposit),
                Kind::Muon => muon::draw(&mut source.random, deposit),
            };
            self.labels.open(kind, time_ns, position);
        }
    }

    fn make_noise(&mut self, until_ns: f64) {
        for (crystal, (source, channel)) in self.noise.iter_mut().zip(&self.channels).enumerate() {
            while let Some(time_ns) = source.before(until_ns) {
                let excess = NOISE_COUNTS * source.random.sample::<f64, _>(Exp1);
                if let Some(charge) = channel.charge(f64::from(channel.threshold) + excess) {
                    self.fadcs[crystal / 16].pulse(time_ns, channel.channel, charge, None);
                }
            }
        }
    }

    pub fn finish(self) -> Result<Truth> {
        let Self { settings, channels, labels, .. } = self;
        let peak = settings.peak();
        let sigma = settings.sigma();
        let tally = labels.finish()?;
        Ok(Truth { settings, peak, sigma, muon_peak: muon::PEAK_COUNTS, tally, channels })
    }
}

impl Detector for Calorimeter {
    fn start(&mut self, run: u32, timestamp_ns: u64) -> Result<()> {
        // No particle may leave hits on both sides of a break in the count.
        self.fadcs = channel::SLOTS.map(Fadc::new);
        self.sources().for_each(|source| source.start(timestamp_ns));
        self.labels.start(run, timestamp_ns)
    }

    fn advance(&mut self) -> Result<()> {
        let frame_ns = f64::from(self.frame_ns);
        // A particle early in the next frame may have a pulse in this one.
        self.make_particles(frame_ns + REACH_NS);
        self.make_noise(frame_ns);
        for (module, fadc) in self.fadcs.iter_mut().enumerate() {
            let hidden = fadc.read_out(self.frame_ns / TICK_NS, |hit, particle| {
                self.labels.hit(hit, (16 * module + usize::from(hit.channel())) / SIDE, particle);
            });
            self.labels.tally.lost_to_dead_time += hidden;
        }
        let frame_ns = self.frame_ns;
        self.sources().for_each(|source| source.end_frame(frame_ns));
        self.labels.end_frame(self.frame_ns)
    }

    fn payloads(&self, link: usize) -> impl Iterator<Item = (Port, Words<'_>)> + Clone {
        self.fadcs.iter().skip(link).step_by(self.links).map(Fadc::payload)
    }
}
