//! The faults that the emulator can inject: their flags, and the random choice of what each one affects.

use std::str::FromStr;

use clap::Args;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use readout_wire::time_slice::TimeSlice;

/// A delayed packet is overtaken by at most this many others.
const MAX_DELAY: u32 = 8;

#[derive(Clone, Debug, Args)]
pub struct Faults {
    /// The chance of losing each datagram or, over TCP and in files, each slice
    #[arg(long, default_value_t = 0.0, value_parser = chance, value_name = "CHANCE")]
    pub loss: f64,
    /// The chance of sending each datagram, record or event twice
    #[arg(long, default_value_t = 0.0, value_parser = chance, value_name = "CHANCE")]
    pub repeat: f64,
    /// The chance that a datagram, record or event is overtaken by up to 8 later ones
    #[arg(long, default_value_t = 0.0, value_parser = chance, value_name = "CHANCE")]
    pub disorder: f64,
    /// The chance that a slice has a wrong bit in a tag, a length, its timestamp or a hit word
    #[arg(long, default_value_t = 0.0, value_parser = chance, value_name = "CHANCE")]
    pub corrupt: f64,
    /// A link sends nothing for COUNT frames
    #[arg(long, value_name = "LINK@FRAME+COUNT")]
    pub stall: Vec<FaultSpan>,
    /// A link closes its connection and opens another, after missing COUNT frames
    #[arg(long, value_name = "LINK@FRAME[+COUNT]")]
    pub reconnect: Vec<FaultSpan>,
    /// A link gives one slice a far-off frame number, and a timestamp to match
    #[arg(long, value_name = "LINK@FRAME")]
    pub wild: Vec<FaultSpan>,
    /// One link of several, or `all`, counts frames from 0 again with no control event
    #[arg(long, value_name = "LINK@FRAME")]
    pub restart: Option<FaultSpan>,
}

fn chance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|chance| (0.0..=1.0).contains(chance))
        .ok_or("expected a chance from 0 to 1, such as 0.01")
}

impl Faults {
    /// The highest link number, counted from 1, that any fault names. 0 if none names a link.
    pub fn highest_link(&self) -> usize {
        let all = self.stall.iter().chain(&self.reconnect).chain(&self.wild).chain(&self.restart);
        all.filter_map(|span| span.link).max().map_or(0, |link| link + 1)
    }

    /// Whether `link` sends nothing in `frame`, because of `--stall` or `--reconnect`.
    pub fn is_silent(&self, link: usize, frame: u64) -> bool {
        let mut outages = self.stall.iter().chain(&self.reconnect);
        outages.any(|span| {
            span.includes_link(link) && frame.checked_sub(span.frame).is_some_and(|into| into < span.count)
        })
    }
}

/// The link and the frames to which a fault applies, parsed from `LINK@FRAME[+COUNT]`.
#[derive(Clone, Copy, Debug)]
pub struct FaultSpan {
    /// The link's index from 0, or `None` for all links.
    pub link: Option<usize>,
    pub frame: u64,
    pub count: u64,
}

impl FaultSpan {
    pub fn includes_link(&self, link: usize) -> bool {
        self.link.is_none_or(|index| index == link)
    }

    pub fn starts_at(&self, link: usize, frame: u64) -> bool {
        self.includes_link(link) && self.frame == frame
    }
}

impl FromStr for FaultSpan {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (link, frames) = text.split_once('@')?;
            let (frame, count) = frames.split_once('+').unwrap_or((frames, "0"));
            let link = if link == "all" { None } else { Some(link.parse::<usize>().ok()?.checked_sub(1)?) };
            Some(Self { link, frame: frame.parse().ok()?, count: count.parse().ok()? })
        };
        parse().ok_or("expected a link from 1 or `all`, a frame and perhaps a count, as in 2@1000+500")
    }
}

/// One wrong bit in a slice, of a kind that a receiver can detect.
#[derive(Clone, Copy, Debug)]
pub struct BitFlip {
    /// The index, within the slice, of the word that is changed.
    pub word: usize,
    bit: u32,
    /// Whether the bit is in a hit word, so that only that hit is lost and not the whole slice.
    pub is_in_hit: bool,
}

impl BitFlip {
    /// Flips the bit in a big-endian slice.
    pub fn apply(self, slice: &mut [u8]) {
        slice[4 * self.word + 3 - self.bit as usize / 8] ^= 1 << (self.bit % 8);
    }
}

/// A seeded random number generator for faults. The sender and each link pass a different `stream` number to
/// get their own random sequence, so that enabling one fault does not change where the others occur.
pub struct FaultRandom(Xoshiro256PlusPlus);

impl FaultRandom {
    pub fn new(seed: u64, stream: usize) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed ^ (stream as u64 + 1) << 48))
    }

    /// Returns true with probability `chance`.
    pub fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.0.random_bool(chance)
    }

    /// Chooses a bit to flip: in a hit word, a payload bank's length, the stream info's tag or the timestamp.
    pub fn bit_flip(&mut self, slice: &TimeSlice<'_>) -> BitFlip {
        let payload = slice.payloads().max_by_key(|payload| payload.hits.len());
        let (word, bit, is_in_hit) = match (self.0.random_range(0..4), payload) {
            (0, Some(payload)) if !payload.hits.is_empty() => {
                (payload.first_word + self.0.random_range(0..payload.hits.len()), 31, true)
            }
            (1, Some(payload)) => (payload.first_word - 2, 24, false),
            (2, _) => (3, 31, false),
            _ => (6, 2, false),
        };
        BitFlip { word, bit, is_in_hit }
    }
}

/// Injects the `--repeat` and `--disorder` faults, by repeating and delaying the packets of one link.
pub struct Shuffler {
    random: FaultRandom,
    repeat: f64,
    disorder: f64,
    /// The delayed packets, each with the number of packets that are still to overtake it.
    delayed: Vec<(u32, Vec<u8>)>,
}

impl Shuffler {
    pub fn new(faults: &Faults, seed: u64, link: usize) -> Self {
        Self {
            random: FaultRandom::new(seed, 1 + link),
            repeat: faults.repeat,
            disorder: faults.disorder,
            delayed: Vec::new(),
        }
    }

    /// Whether `--repeat` and `--disorder` are both off, so that packets pass through unchanged.
    pub fn is_idle(&self) -> bool {
        self.repeat == 0.0 && self.disorder == 0.0
    }

    /// Sends, repeats or delays `packet`, and then sends the delayed packets that are due.
    pub fn pass<E>(&mut self, packet: &[u8], mut send: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        for _ in 0..=u8::from(self.random.happens(self.repeat)) {
            if self.random.happens(self.disorder) {
                self.delayed.push((1 + self.random.0.random_range(1..=MAX_DELAY), packet.to_vec()));
            } else {
                send(packet)?;
            }
        }
        self.delayed.iter_mut().for_each(|(delay, _)| *delay -= 1);
        self.delayed.extract_if(.., |(delay, _)| *delay == 0).try_for_each(|(_, packet)| send(&packet))
    }

    /// Sends every delayed packet.
    pub fn flush<E>(&mut self, mut send: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        self.delayed.drain(..).try_for_each(|(_, packet)| send(&packet))
    }
}
