//! Finds the hit words of events in the raw frames, and makes frames that have only those words.

use std::ops::Range;

use readout_api::{ModuleKinds, Upstream};
use readout_data::{AddressMap, Events, Frame, Hit, Members, PackedAddress, Slice, append_words_if};
use readout_runtime::Shared;
use readout_wire::hit_word::{HitWord, MAX_TICKS, Port, TICK_NS};
use readout_wire::time_slice::{Module, SliceHeader, TimeSlice};
use readout_wire::{ByteOrder, Words, aggregated_frame};

/// After a live change of the map, events with the old offsets come for at most this long.
const OLD_MAP_NS: i64 = 1_000_000_000;

/// A hit's time as it came off the wire, and its channel.
type RawHit = (i64, PackedAddress);

/// The time that a channel map has added to the hits of each channel that it moves.
#[derive(Default, PartialEq)]
struct Shifts(AddressMap<i64>);

impl Shifts {
    fn of(upstream: &Upstream) -> Self {
        let mut shifts = AddressMap::default();
        let map = upstream.channel_map.as_ref().filter(|_| upstream.are_hits_mapped);
        for channel in map.iter().flat_map(|map| map.channels()).filter(|channel| channel.shift_ticks() != 0)
        {
            if let Some(address) = channel.address().packed_address() {
                shifts.insert(address, i64::from(channel.shift_ticks()) * i64::from(TICK_NS));
            }
        }
        Self(shifts)
    }

    #[inline]
    fn undo(&self, hit: &Hit) -> RawHit {
        let address = hit.packed_address();
        (hit.time_ns - self.0.get(address).unwrap_or(&0), address)
    }
}

/// A frame with only the wanted hits.
pub struct ReducedFrame<'a> {
    pub frame: Frame,
    pub is_partial: bool,
    /// The slices, one after another.
    bytes: &'a [u8],
    ranges: &'a [Range<usize>],
}

impl ReducedFrame<'_> {
    pub fn slices(&self) -> impl Iterator<Item = TimeSlice<'_>> + Clone {
        self.ranges
            .iter()
            .flat_map(|range| TimeSlice::parse(Words::new(&self.bytes[range.clone()], ByteOrder::Big)))
    }

    /// Appends the frame to `out` as an aggregated EVIO event.
    pub fn write(&self, out: &mut Vec<u8>) {
        let start_ns = self.frame.time_ns.start as u64;
        aggregated_frame::write_header(
            out,
            self.frame.number as u32,
            start_ns,
            self.is_partial,
            self.slices(),
        );
        out.extend_from_slice(self.bytes);
    }
}

pub struct WantedHits {
    map: Shifts,
    /// The maps that live changes have replaced, each with the time until which hits may still have its
    /// offsets. Until then, a hit is looked for at both of its possible times.
    old_maps: Vec<(Shifts, i64)>,
    module_kinds: ModuleKinds,
    /// The hits that have not been written yet, sorted and each listed once.
    wanted: Vec<RawHit>,
    /// The end of the events so far.
    reached_ns: i64,
    /// How many hits have been written since the last report, and how many were not found.
    counts: [u64; 2],
    members: Vec<Hit>,
    /// For each tick of the frame that is being written, one more than the index of its first wanted hit
    /// among those of the frame, or 0 if it has none.
    first_at_tick: Vec<u32>,
    /// The chosen words of one slice, with the port and the range of bytes of each bank.
    words: Vec<u8>,
    banks: Vec<(Port, Range<usize>)>,
    /// The slices of one frame, with the range of bytes of each.
    slices: Vec<u8>,
    slice_ranges: Vec<Range<usize>>,
}

impl WantedHits {
    pub fn new(upstream: &Upstream) -> Self {
        Self {
            map: Shifts::of(upstream),
            old_maps: Vec::new(),
            module_kinds: upstream.module_kinds.clone(),
            wanted: Vec::new(),
            reached_ns: 0,
            counts: [0; 2],
            members: Vec::new(),
            first_at_tick: vec![0; MAX_TICKS as usize],
            words: Vec::new(),
            banks: Vec::new(),
            slices: Vec::new(),
            slice_ranges: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.wanted.len()
    }

    pub fn take_over(&mut self, old: &mut Self) {
        self.wanted = std::mem::take(&mut old.wanted);
        self.reached_ns = old.reached_ns;
        self.old_maps = std::mem::take(&mut old.old_maps);
        if old.map != self.map && old.reached_ns > 0 {
            self.old_maps.push((std::mem::take(&mut old.map), old.reached_ns + OLD_MAP_NS));
        }
    }

    pub fn end_run(&mut self) {
        self.old_maps.clear();
        self.reached_ns = 0;
    }

    pub fn add(&mut self, events: &Shared<Events>) {
        self.reached_ns = events.extent().time_ns.end;
        self.old_maps.retain(|(_, until_ns)| *until_ns > events.extent().time_ns.start);
        let mut tidy_at = 2 * self.wanted.len() + (1 << 16);
        for row in 0..events.len() {
            self.members.clear();
            Members::append(events, row, &mut self.members);
            for map in self.old_maps.iter().map(|(map, _)| map).chain([&self.map]) {
                self.wanted.extend(self.members.iter().map(|hit| map.undo(hit)));
            }
            // Windows that overlap list the same hits again and again.
            if self.wanted.len() > tidy_at || row + 1 == events.len() {
                self.wanted.sort();
                self.wanted.dedup();
                tidy_at = 2 * self.wanted.len() + (1 << 16);
            }
        }
    }

    /// Forgets the hits before `time_ns`. Returns how many have been written since the last call, and how
    /// many were not in their frames.
    pub fn forget_before(&mut self, time_ns: i64) -> [u64; 2] {
        self.wanted.drain(..self.count_before(time_ns));
        std::mem::take(&mut self.counts)
    }

    fn count_before(&self, time_ns: i64) -> usize {
        self.wanted.partition_point(|(hit_ns, _)| *hit_ns < time_ns)
    }

    pub fn reduce(&mut self, frame: &Frame, slices: &[Slice], is_partial: bool) -> ReducedFrame<'_> {
        let in_frame = self.count_before(frame.time_ns.start)..self.count_before(frame.time_ns.end);
        let tick = |&(time_ns, _): &RawHit| (time_ns - frame.time_ns.start) as usize / TICK_NS as usize;
        for (index, hit) in self.wanted[in_frame.clone()].iter().enumerate().rev() {
            self.first_at_tick[tick(hit)] = index as u32 + 1;
        }
        self.slices.clear();
        self.slice_ranges.clear();
        let mut found = 0;
        for slice in slices {
            let start = self.slices.len();
            found += self.write_slice(&slice.view(), frame.time_ns.start, in_frame.clone());
            self.slice_ranges.push(start..self.slices.len());
        }
        self.wanted[in_frame.clone()].iter().for_each(|hit| self.first_at_tick[tick(hit)] = 0);
        self.counts[0] += found as u64;
        if self.old_maps.is_empty() {
            self.counts[1] += in_frame.len().saturating_sub(found) as u64;
        }
        ReducedFrame { frame: frame.clone(), is_partial, bytes: &self.slices, ranges: &self.slice_ranges }
    }

    /// Whether a slice has FADC250 banks, and no others.
    fn is_of_fadcs(&self, slice: &TimeSlice<'_>) -> bool {
        let roc = &slice.link().roc;
        let mut ports = slice.payloads().filter_map(|payload| Port::new(payload.tag)).peekable();
        ports.peek().is_some()
            && !self.module_kinds.dcrb_rocs.contains(roc)
            && (self.module_kinds.fadc_rocs.contains(roc)
                || slice.is_all_fadc()
                || ports.all(|port| matches!(slice.module(port), Module::Fadc | Module::PresumedFadc)))
    }

    /// Appends a slice to `self.slices` with only the hits at the indices `in_frame`, and returns how many of
    /// those it has. The words of other modules are in no event, so their slices are kept whole.
    fn write_slice(&mut self, slice: &TimeSlice<'_>, frame_start_ns: i64, in_frame: Range<usize>) -> usize {
        if !self.is_of_fadcs(slice) {
            self.slices.extend_from_slice(slice.words().bytes());
            return 0;
        }
        let Self { wanted, first_at_tick, words, banks, .. } = self;
        let wanted = &wanted[in_frame];
        let roc = slice.link().roc;
        let payloads =
            || slice.payloads().filter_map(|payload| Some((Port::new(payload.tag)?, payload.hits)));
        words.clear();
        banks.clear();
        for (port, hits) in payloads().take_while(|_| !wanted.is_empty()) {
            let start = words.len();
            append_words_if(words, hits, |word| first_at_tick[(word.tick() % MAX_TICKS) as usize] > 0);
            let (candidates, _) = words[start..].as_chunks_mut();
            let mut count = 0;
            for index in 0..candidates.len() {
                let word = HitWord(u32::from_be_bytes(candidates[index]));
                let first = first_at_tick[(word.tick() % MAX_TICKS) as usize] as usize - 1;
                let time_ns = frame_start_ns + i64::from(word.tick() * TICK_NS);
                candidates[count] = candidates[index];
                count += usize::from(has(
                    &wanted[first..],
                    (time_ns, PackedAddress::new(roc, port, word.channel())),
                ));
            }
            words.truncate(start + 4 * count);
            banks.extend((words.len() > start).then_some((port, start..words.len())));
        }
        // ERSAP's reader needs a payload bank in every slice.
        if banks.is_empty() {
            banks.extend(payloads().next().map(|(port, _)| (port, 0..0)));
        }
        let kept =
            banks.iter().map(|(port, bytes)| (*port, Words::new(&words[bytes.clone()], ByteOrder::Big)));
        SliceHeader::of(slice).write(&mut self.slices, kept);
        words.len() / 4
    }
}

/// Whether `sorted` has `hit`, which is most likely among its first few.
#[inline]
fn has(sorted: &[RawHit], hit: RawHit) -> bool {
    const FEW: usize = 12;
    let is_hit = |other: &RawHit| (other.0 == hit.0) & (other.1 == hit.1);
    match sorted.get(FEW) {
        Some((time_ns, _)) if *time_ns == hit.0 => sorted.binary_search(&hit).is_ok(),
        _ => sorted.iter().take(FEW).fold(false, |found, other| found | is_hit(other)),
    }
}
