//! The standard workloads and their precomputed hits. Half of the hits are noise, spread uniformly in time,
//! and half are in showers.

use std::ops::Range;

use clap::ValueEnum;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use readout_wire::hit_word::{HitWord, Port, TICK_NS};
use readout_wire::time_slice::Status;
use readout_wire::{ByteOrder, Words};
use serde::{Deserialize, Serialize};

/// A shower's hits are at most 12 ns apart.
const SHOWER_TICKS: u32 = 3;

/// Generating hits is slower than sending them, so about this many hit words are generated in advance and
/// then repeated.
const TABLE_WORDS: u64 = 8 << 20;

/// A standard load: the number of hits in a frame, and the links and ports that carry them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// 10 hits a frame on 2 links of 4 ports, in showers of 5
    Sparse,
    /// 300 hits a frame on 2 links of 4 ports, in showers of 5
    Medium,
    /// 5,000 hits a frame on 2 links of 4 ports, in showers of 5
    Busy,
    /// 20,000 hits on 1 link of 16 ports, in showers of 25: a full 10 GbE link
    LineRate,
    /// 80,000 hits on 4 links of 4 ports, in showers of 50: a VTP with four full links
    Crate,
}

/// The numbers that define a workload.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The number of hits in each frame, over all crates.
    pub hits: u32,
    /// The number of hits in each shower.
    pub shower_hits: u32,
    pub crates: u8,
    /// The number of links from each crate.
    pub links: u8,
    /// The number of ports on each link.
    pub ports: u8,
}

impl Workload {
    /// The workload's numbers of hits, crates, links and ports.
    pub fn shape(self) -> Shape {
        let (hits, shower_hits, links, ports) = match self {
            Self::Sparse => (10, 5, 2, 4),
            Self::Medium => (300, 5, 2, 4),
            Self::Busy => (5000, 5, 2, 4),
            Self::LineRate => (20_000, 25, 1, 16),
            Self::Crate => (80_000, 50, 4, 4),
        };
        Shape { hits, shower_hits, crates: 1, links, ports }
    }

    /// The `min_hits` with which ACWEC separates the workload's showers from its noise, in a window of 16 ns.
    pub fn min_hits(self) -> u32 {
        match self {
            Self::Sparse | Self::Medium | Self::Busy => 4,
            Self::LineRate => 16,
            Self::Crate => 48,
        }
    }
}

impl Shape {
    /// The number of links from all crates together.
    pub fn total_links(self) -> usize {
        usize::from(self.crates) * usize::from(self.links)
    }

    /// The ROC id and stream status of a link, counted from 0 across all crates.
    pub fn link(self, link: usize) -> (u16, Status) {
        let links = usize::from(self.links);
        (1 + (link / links) as u16, Status::of_link((link % links) as u8, self.links))
    }

    fn total_ports(self) -> usize {
        self.total_links() * usize::from(self.ports)
    }
}

/// The precomputed hit words of many frames, big-endian. A frame's hits do not depend on how many frames are
/// made.
pub struct HitTable {
    shape: Shape,
    bytes: Vec<u8>,
    /// The range in `bytes` of each payload bank, ordered by frame, then link, then port.
    banks: Vec<Range<u32>>,
}

impl HitTable {
    pub fn new(shape: Shape, frames: u64, frame_ns: u32, seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let ticks = frame_ns / TICK_NS;
        let frames =
            frames.min(TABLE_WORDS / (u64::from(shape.hits) + 2 * shape.total_ports() as u64)).max(1);
        let showers = shape.hits / 2 / shape.shower_hits;
        let mut table = Self { shape, bytes: Vec::new(), banks: Vec::new() };
        // Two sets of hit lists, each with one list per port. `ports[0]` is for this frame, and `ports[1]` is
        // for the hits that its showers spill into the next frame.
        let mut ports = [vec![Vec::new(); shape.total_ports()], vec![Vec::new(); shape.total_ports()]];
        for _ in 0..frames {
            let mut hit = |random: &mut Xoshiro256PlusPlus, tick: u32, charge: Range<u16>| {
                let word =
                    HitWord::new(tick % ticks, random.random_range(0..16), random.random_range(charge));
                ports[(tick / ticks) as usize][random.random_range(0..shape.total_ports())].push(word);
            };
            for _ in 0..showers {
                let start = random.random_range(0..ticks);
                for _ in 0..shape.shower_hits {
                    let tick = start + random.random_range(0..=SHOWER_TICKS);
                    hit(&mut random, tick, 50..4000);
                }
            }
            for _ in showers * shape.shower_hits..shape.hits {
                let tick = random.random_range(0..ticks);
                hit(&mut random, tick, 10..60);
            }
            for words in &mut ports[0] {
                words.sort_unstable();
                let start = table.bytes.len() as u32;
                table.bytes.extend(words.drain(..).flat_map(|word| word.0.to_be_bytes()));
                table.banks.push(start..table.bytes.len() as u32);
            }
            ports.swap(0, 1);
        }
        table
    }

    /// The ports and hit words of one link in a frame. After its last frame, the table repeats from its
    /// first.
    pub fn payloads(&self, frame: u64, link: usize) -> impl Iterator<Item = (Port, Words<'_>)> + Clone {
        let ports = usize::from(self.shape.ports);
        let total_ports = self.shape.total_ports();
        let first = (frame as usize % (self.banks.len() / total_ports)) * total_ports + link * ports;
        let numbers =
            (1 + link % usize::from(self.shape.links) * ports..).map_while(|port| Port::new(port as u16));
        let words = |bank: &Range<u32>| {
            Words::new(&self.bytes[bank.start as usize..bank.end as usize], ByteOrder::Big)
        };
        numbers.zip(self.banks[first..first + ports].iter().map(words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_workload_has_its_hits_in_time_order_within_each_port() {
        for workload in Workload::value_variants() {
            let shape = workload.shape();
            let mut hits = 0;
            let table = HitTable::new(shape, 20, 65_536, 1);
            for (frame, link) in
                (0..20).flat_map(|frame| (0..shape.total_links()).map(move |link| (frame, link)))
            {
                assert_eq!(table.payloads(frame, link).count(), usize::from(shape.ports));
                assert!(table.payloads(frame, link).all(|(_, words)| words.iter().is_sorted()));
                hits += table.payloads(frame, link).map(|(_, words)| words.len() as u32).sum::<u32>();
            }
            // Only the hits that the last frame spills into the next are missing.
            assert!(
                (20 * shape.hits - 2 * shape.shower_hits..=20 * shape.hits).contains(&hits),
                "{workload:?}"
            );
        }
    }
}
