//! The baseline for the `cluster` benchmark: a straightforward implementation that shares no code with the
//! product. One thread walks the banks of an uncompressed big-endian EVIO 6 file, puts each frame's hits in a
//! reused vector, sorts them, and finds events in window mode.

use std::fs::File;
use std::io::Read;
use std::path::Path;

#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    pub hits: u64,
    pub events: u64,
    pub charge: u64,
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_be_bytes(bytes[4 * index..][..4].try_into().unwrap())
}

/// Iterates over the EVIO banks that lie one after another in `bytes`.
fn banks(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = if bytes.is_empty() { return None } else { 4 * (1 + word(bytes, 0) as usize) };
        bytes.split_off(..length)
    })
}

/// Counts the events in the sorted `hits`, and removes the hits that can join no later event. All hits before
/// `known_ns` have been read, so only windows that end before then are judged. Each hit is one number, with
/// its time above 13 bits of charge, so sorting the numbers sorts the hits by time.
fn find_events(hits: &mut Vec<u64>, known_ns: u64, min_hits: usize, window_ns: u64, totals: &mut Totals) {
    let mut first = 0;
    while let Some(last_ns) =
        hits.get(first).map(|hit| (hit >> 13) + window_ns).filter(|&last| last < known_ns)
    {
        if hits.get(first + min_hits - 1).is_some_and(|hit| hit >> 13 <= last_ns) {
            totals.events += 1;
            while let Some(hit) = hits.get(first).filter(|&hit| hit >> 13 <= last_ns) {
                totals.charge += hit & 0x1fff;
                first += 1;
            }
        } else {
            first += 1;
        }
    }
    hits.drain(..first);
}

/// Finds the events in the file at `path`, and returns the totals.
pub fn cluster(path: &Path, min_hits: usize, window_ns: u64) -> Totals {
    let mut file = File::open(path).unwrap();
    let mut header = [0; 56];
    let mut record = Vec::new();
    let mut hits = Vec::new();
    let mut totals = Totals::default();
    file.read_exact(&mut header).unwrap();
    while file.read_exact(&mut header).is_ok() {
        record.resize(4 * word(&header, 0) as usize - 56, 0);
        file.read_exact(&mut record).unwrap();
        for frame in
            banks(&record[word(&header, 4) as usize..]).filter(|event| word(event, 1) >> 16 == 0xff60)
        {
            let start_ns = u64::from(word(frame, 7)) << 32 | u64::from(word(frame, 6));
            let carried = hits.len();
            for payload in banks(&frame[8..]).skip(1).flat_map(|roc| banks(&roc[8..]).skip(1)) {
                let words =
                    payload[8..].as_chunks().0.iter().map(|&word| u64::from(u32::from_be_bytes(word)));
                hits.extend(words.map(|word| (start_ns + 4 * (word >> 17)) << 13 | word & 0x1fff));
            }
            totals.hits += (hits.len() - carried) as u64;
            hits.sort_unstable();
            find_events(&mut hits, start_ns + 65_536, min_hits, window_ns, &mut totals);
        }
    }
    find_events(&mut hits, u64::MAX, min_hits, window_ns, &mut totals);
    totals
}
