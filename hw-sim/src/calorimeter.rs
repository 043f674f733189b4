//! `--scenario desy`: a parametrised model of a 5×5 PbWO4 calorimeter in an electron beam.
//!
//! Particles and noise produce pulses, and the FADCs turn the pulses into hits. The hits of each particle are
//! also totalled, as the truth against which an analysis can be checked.

mod channel_override;
mod channel_properties;
mod geometry;
mod muon;
mod particle_truth;
mod poisson_arrivals;
mod settings;
mod shower;

use anyhow::Result;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use readout_wire::Words;
use readout_wire::hit_word::{Port, TICK_NS};
use serde::Serialize;

use self::channel_properties::Channel;
use self::geometry::{SIDE, SLOTS};
use self::particle_truth::{Kind, ParticleTruth, Totals};
pub use self::poisson_arrivals::Arrivals;
pub use self::settings::{CONFLICTING_FLAGS, Settings};
use self::shower::Showers;
use crate::fadc::Fadc;
use crate::hit_generator_trait::Detector;

/// The greatest time between a particle and any of its pulses. The sum of a channel's time offset and the
/// random jitter is clamped to this.
const MAX_PULSE_OFFSET_NS: f64 = 2000.0;

/// The mean amount by which a noise hit's charge exceeds its channel's threshold.
const NOISE_COUNTS: f64 = 15.0;

/// The model's parameters and totals: the `detector` object of the truth file, which docs/hw-sim.md
/// describes.
#[derive(Clone, Debug, Serialize)]
pub struct Truth {
    #[serde(flatten)]
    settings: Settings,
    peak: f64,
    sigma: f64,
    muon_peak: f64,
    #[serde(flatten)]
    totals: Totals,
    channels: Vec<Channel>,
}

/// The calorimeter model. Its times count from the start of the current frame, so a long run loses no
/// precision.
pub struct Calorimeter {
    settings: Settings,
    frame_ns: u32,
    links: usize,
    channels: Vec<Channel>,
    showers: Showers,
    beam: Arrivals,
    muons: Arrivals,
    /// The arrivals of noise pulses in each crystal.
    noise: Vec<Arrivals>,
    fadcs: [Fadc; 2],
    particles: ParticleTruth,
}

impl Calorimeter {
    /// Creates the model, with its two FADCs shared among `links` links.
    pub fn new(settings: Settings, frame_ns: u32, links: usize, seed: u64) -> Result<Self> {
        let channels = channel_properties::all(&settings);
        // Each random process has its own sequence of random numbers, so that changing one does not affect
        // the others.
        let mut streams = Random::seed_from_u64(seed);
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
            frame_ns,
            links,
            showers: Showers::new(&settings, &channels, &mut stream()),
            beam: Arrivals::new(settings.beam_hz, settings.beam_structure.clone(), stream()),
            muons: Arrivals::new(settings.muon_hz, Vec::new(), stream()),
            noise: channels
                .iter()
                .map(|channel| Arrivals::new(channel.noise_hz, hum(channel), stream()))
                .collect(),
            fadcs: SLOTS.map(Fadc::new),
            particles: ParticleTruth::new(settings.truth_events.as_deref())?,
            channels,
            settings,
        })
    }

    fn all_arrivals(&mut self) -> impl Iterator<Item = &mut Arrivals> {
        self.noise.iter_mut().chain([&mut self.beam, &mut self.muons])
    }

    /// Generates the pulses of every particle that arrives before `until_ns`.
    fn make_particles(&mut self, until_ns: f64) {
        loop {
            let (kind, arrivals) = if self.beam.next_ns <= self.muons.next_ns {
                (Kind::Beam, &mut self.beam)
            } else {
                (Kind::Muon, &mut self.muons)
            };
            let Some(time_ns) = arrivals.take_before(until_ns) else { return };
            let particle = Some(self.particles.next_particle());
            let deposit = |random: &mut Random, crystal: usize, counts: f64| {
                let channel = &self.channels[crystal];
                if let Some(charge) = channel.charge(counts * channel.gain) {
                    let jitter_ns = self.settings.jitter_ns * random.sample::<f64, _>(StandardNormal);
                    let time_ns = time_ns
                        + (channel.offset_ns + jitter_ns).clamp(-MAX_PULSE_OFFSET_NS, MAX_PULSE_OFFSET_NS);
                    self.fadcs[crystal / 16].pulse(time_ns, channel.channel, charge, particle);
                }
            };
            let position = match kind {
                Kind::Beam => self.showers.draw(&mut arrivals.random, deposit),
                Kind::Muon => muon::draw(&mut arrivals.random, deposit),
            };
            self.particles.open(kind, time_ns, position);
        }
    }

    fn make_noise(&mut self, until_ns: f64) {
        for (crystal, (arrivals, channel)) in self.noise.iter_mut().zip(&self.channels).enumerate() {
            while let Some(time_ns) = arrivals.take_before(until_ns) {
                let excess = NOISE_COUNTS * arrivals.random.sample::<f64, _>(Exp1);
                if let Some(charge) = channel.charge(f64::from(channel.threshold) + excess) {
                    self.fadcs[crystal / 16].pulse(time_ns, channel.channel, charge, None);
                }
            }
        }
    }

    pub fn finish(self) -> Result<Truth> {
        let Self { settings, channels, particles, .. } = self;
        let peak = settings.peak();
        let sigma = settings.sigma();
        let totals = particles.finish()?;
        Ok(Truth { settings, peak, sigma, muon_peak: muon::PEAK_COUNTS, totals, channels })
    }
}

impl Detector for Calorimeter {
    fn start(&mut self, run: u32, timestamp_ns: u64) -> Result<()> {
        // Discard pending pulses, so that no particle has hits on both sides of a restart of the frame count.
        self.fadcs = SLOTS.map(Fadc::new);
        self.all_arrivals().for_each(|arrivals| arrivals.start(timestamp_ns));
        self.particles.start(run, timestamp_ns)
    }

    fn advance(&mut self) -> Result<()> {
        let frame_ns = f64::from(self.frame_ns);
        // Generate particles beyond the frame's end, because one that arrives early in the next frame may
        // have a pulse in this one.
        self.make_particles(frame_ns + MAX_PULSE_OFFSET_NS);
        self.make_noise(frame_ns);
        for (module, fadc) in self.fadcs.iter_mut().enumerate() {
            let lost = fadc.read_out(self.frame_ns / TICK_NS, |hit, particle| {
                self.particles.hit(hit, (16 * module + usize::from(hit.channel())) / SIDE, particle);
            });
            self.particles.totals.lost_to_dead_time += lost;
        }
        let frame_ns = self.frame_ns;
        self.all_arrivals().for_each(|arrivals| arrivals.end_frame(frame_ns));
        self.particles.end_frame(self.frame_ns)
    }

    fn payloads(&self, link: usize) -> impl Iterator<Item = (Port, Words<'_>)> + Clone {
        self.fadcs.iter().skip(link).step_by(self.links).map(Fadc::payload)
    }
}
