//! Whether a channel map is one of the detector that the data comes from.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use readout_api::Context;
use readout_console::log::Level;
use readout_data::detector::Detector;
use readout_data::{Address, Hits};
use readout_runtime::Result;
use readout_wire::hit::{HitWord, Port};

/// How long the first hits have to show that the map is right, since crates do not connect together.
const GRACE: Duration = Duration::from_millis(500);

/// A message names no more crates than this.
const MAX_NAMED: usize = 8;

/// A ROC and a slot.
type Module = (u16, u8);

/// Compares the modules that have hits with those that have rows.
pub struct Coverage {
    context: Context,
    /// For each module of the map, a bit for each channel that has a row, masked or not.
    rows: BTreeMap<Module, u16>,
    /// Each ROC that has had hits, with a bit for each such port.
    seen: Vec<(u16, u32)>,
    /// Whether any hit has been in a channel with a row.
    has_match: bool,
    /// Since when there has been something new to judge.
    pending: Option<Instant>,
    has_alarmed: bool,
    /// The modules with no row that have been warned of.
    warned: BTreeSet<Module>,
}

impl Coverage {
    pub fn new(detector: &Detector, context: &Context) -> Self {
        let mut rows = BTreeMap::new();
        for Address { roc, slot, channel } in detector.channels().iter().map(|channel| channel.address()) {
            *rows.entry((roc, slot)).or_default() |= 1 << channel;
        }
        Self {
            context: context.clone(),
            rows,
            seen: Vec::with_capacity(64),
            has_match: false,
            pending: None,
            has_alarmed: false,
            warned: BTreeSet::new(),
        }
    }

    /// Live runs are judged one by one, since crates may be renumbered between them. Files are judged
    /// together.
    pub fn start_run(&mut self) {
        if self.context.is_live {
            self.seen.clear();
            self.has_match = false;
            self.has_alarmed = false;
        }
    }

    pub fn add(&mut self, hits: &Hits) {
        let mut is_new = false;
        for bank in hits.fadc.iter().filter(|bank| !bank.words.is_empty()) {
            let index = self.seen.iter().position(|(roc, _)| *roc == bank.roc).unwrap_or_else(|| {
                self.seen.push((bank.roc, 0));
                self.seen.len() - 1
            });
            let ports = &mut self.seen[index].1;
            is_new |= *ports >> bank.port.number() & 1 == 0;
            *ports |= 1 << bank.port.number();
        }
        if !self.has_match {
            self.has_match = hits.words(&hits.fadc).any(|(bank, words)| {
                let rows = self.rows.get(&(bank.roc, bank.port.slot().0));
                rows.is_some_and(|rows| words.iter().any(|word| rows >> HitWord(word).channel() & 1 == 1))
            });
            is_new |= self.has_match;
        }
        if is_new {
            self.pending.get_or_insert_with(Instant::now);
        }
        self.poll();
    }

    /// Says what there is to say, once the grace is over.
    pub fn poll(&mut self) {
        if self.pending.is_some_and(|since| since.elapsed() >= GRACE) {
            self.report();
        }
    }

    pub fn end_run(&mut self) {
        // On files, a wrong map is left to `finish`.
        if self.pending.is_some() && (self.context.is_live || !self.is_wrong()) {
            self.report();
        }
    }

    /// Fails if the map is not that of the files. A live graph has had its alarm.
    pub fn finish(&self) -> Result {
        if self.is_wrong() && !self.context.is_live { Err(self.mismatch().into()) } else { Ok(()) }
    }

    fn modules(&self) -> impl Iterator<Item = Module> {
        self.seen.iter().flat_map(|&(roc, ports)| {
            let all = (0..16).map(Port::from_index);
            all.filter(move |port| ports >> port.number() & 1 == 1).map(move |port| (roc, port.slot().0))
        })
    }

    /// A map may cover a part of the data, and the data a part of the map. But no hit in the map at all, or a
    /// crate on each side that the other lacks, is a wrong map or a wrong number.
    fn is_wrong(&self) -> bool {
        let has_rows = |roc| self.rows.range((roc, 0)..=(roc, u8::MAX)).next().is_some();
        let has_hits = |roc| self.seen.iter().any(|seen| seen.0 == roc);
        let differ = self.seen.iter().any(|&(roc, _)| !has_rows(roc))
            && self.rows.keys().any(|&(roc, _)| !has_hits(roc));
        !self.seen.is_empty() && (!self.has_match || differ)
    }

    fn mismatch(&self) -> String {
        let (what, remedy) = match self.has_match {
            true => ("a crate of the map has no hits, and one with hits has no row", "`roc`, or add rows"),
            false => ("no hit is in a channel of the map", "`roc`, `slot` and `channel`, or choose another"),
        };
        format!(
            "{what}: the map has {}, and the data has {}; correct the map's {remedy}",
            describe(self.rows.keys().copied()),
            describe(self.modules())
        )
    }

    /// Allocates only if something is wrong, and then once.
    fn report(&mut self) {
        self.pending = None;
        if self.is_wrong() {
            if !std::mem::replace(&mut self.has_alarmed, true) {
                self.context.log(Level::Alarm, self.mismatch());
            }
            return;
        }
        if std::mem::take(&mut self.has_alarmed) {
            self.context.log(Level::Info, "hits have now come from the map's channels".to_owned());
        }
        let is_untold = |module: &Module| !self.rows.contains_key(module) && !self.warned.contains(module);
        let untold: Vec<_> = self.modules().filter(is_untold).collect();
        if !untold.is_empty() {
            let modules = describe(untold.iter().copied());
            let text = format!("the map has no row for {modules}, whose hits are left out");
            self.context.log(Level::Warning, text);
            self.warned.extend(untold);
        }
    }
}

/// As in `ROC 1 (slots 3, 4) and ROC 2 (slot 3)`.
fn describe(modules: impl Iterator<Item = Module>) -> String {
    let modules = Vec::from_iter(BTreeSet::from_iter(modules));
    let describe_crate = |modules: &[Module]| {
        let slots = Vec::from_iter(modules.iter().map(|(_, slot)| slot.to_string())).join(", ");
        format!("ROC {} (slot{} {slots})", modules[0].0, if modules.len() > 1 { "s" } else { "" })
    };
    let mut crates: Vec<_> = modules.chunk_by(|a, b| a.0 == b.0).map(describe_crate).collect();
    if crates.len() > MAX_NAMED {
        let rest = crates.split_off(MAX_NAMED);
        crates.push(format!("{} more", rest.len()));
    }
    crates.join(" and ")
}
