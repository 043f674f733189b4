//! Checks that a channel map fits the data, and reports the modules that have hits but no row in the map.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use readout_api::Context;
use readout_console::log::Level;
use readout_data::channel_map::ChannelMap;
use readout_data::{Address, Hits};
use readout_runtime::Result;
use readout_wire::hit_word::{HitWord, Port};

/// How long the check waits before it reports, once a new module has sent hits. The wait is needed because
/// the crates do not all connect at once.
const GRACE_PERIOD: Duration = Duration::from_millis(500);

/// The most crates that one message names.
const MAX_NAMED_CRATES: usize = 8;

/// A module's address: its crate's ROC id, and its slot.
type Module = (u16, u8);

/// Compares the modules that have sent hits with the modules that have rows in the map.
pub struct MapCheck {
    context: Context,
    /// For each module in the map, a bit mask of the channels that the map lists, including masked channels.
    rows: BTreeMap<Module, u16>,
    /// Each ROC that has sent hits, with a bit mask of the ports that the hits came from.
    seen: Vec<(u16, u32)>,
    /// Whether any hit has come from a channel that has a row in the map.
    has_match: bool,
    /// The time of the first change since the last report: a new module with hits, or the first hit in a
    /// mapped channel.
    changed_at: Option<Instant>,
    has_alarmed: bool,
    /// The unmapped modules about which a warning has been logged.
    warned: BTreeSet<Module>,
}

impl MapCheck {
    pub fn new(channel_map: &ChannelMap, context: &Context) -> Self {
        let mut rows = BTreeMap::new();
        for Address { roc, slot, channel } in channel_map.channels().iter().map(|channel| channel.address()) {
            *rows.entry((roc, slot)).or_default() |= 1 << channel;
        }
        Self {
            context: context.clone(),
            rows,
            seen: Vec::with_capacity(64),
            has_match: false,
            changed_at: None,
            has_alarmed: false,
            warned: BTreeSet::new(),
        }
    }

    /// With live input, restarts the check for each run, because crates may be renumbered between runs. With
    /// file input, all the runs are checked together.
    pub fn start_run(&mut self) {
        if self.context.is_live {
            self.seen.clear();
            self.has_match = false;
            self.has_alarmed = false;
        }
    }

    /// Notes which modules have hits in a batch, and logs a report if one is due.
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
            self.changed_at.get_or_insert_with(Instant::now);
        }
        self.poll();
    }

    /// Logs a report if the grace period since the first unreported change is over.
    pub fn poll(&mut self) {
        if self.changed_at.is_some_and(|since| since.elapsed() >= GRACE_PERIOD) {
            self.report();
        }
    }

    pub fn end_run(&mut self) {
        // With file input, a wrong map is not logged here, because `finish` reports it as an error.
        if self.changed_at.is_some() && (self.context.is_live || !self.is_wrong()) {
            self.report();
        }
    }

    /// Returns an error if the map does not fit the input files. With live input it never fails, because a
    /// mismatch has already raised an alarm.
    pub fn finish(&self) -> Result {
        if self.is_wrong() && !self.context.is_live { Err(self.mismatch().into()) } else { Ok(()) }
    }

    /// The modules that have sent hits.
    fn modules(&self) -> impl Iterator<Item = Module> {
        self.seen.iter().flat_map(|&(roc, ports)| {
            let all = (0..16).map(Port::from_index);
            all.filter(move |port| ports >> port.number() & 1 == 1).map(move |port| (roc, port.slot().0))
        })
    }

    /// Whether the map is the wrong one, or has a wrong ROC number. That is assumed if no hit is in a mapped
    /// channel, or if the map and the data each have a crate that the other lacks. A map may cover only part
    /// of the data, or the data only part of the map, without being wrong.
    fn is_wrong(&self) -> bool {
        let has_rows = |roc| self.rows.range((roc, 0)..=(roc, u8::MAX)).next().is_some();
        let has_hits = |roc| self.seen.iter().any(|seen| seen.0 == roc);
        let differ = self.seen.iter().any(|&(roc, _)| !has_rows(roc))
            && self.rows.keys().any(|&(roc, _)| !has_hits(roc));
        !self.seen.is_empty() && (!self.has_match || differ)
    }

    fn mismatch(&self) -> String {
        let (problem, remedy) = match self.has_match {
            true => ("a crate of the map has no hits, and one with hits has no row", "`roc`, or add rows"),
            false => ("no hit is in a channel of the map", "`roc`, `slot` and `channel`, or choose another"),
        };
        format!(
            "{problem}: the map has {}, and the data has {}; correct the map's {remedy}",
            describe(self.rows.keys().copied()),
            describe(self.modules())
        )
    }

    /// Logs an alarm about a wrong map, or a warning about unmapped modules. It allocates only for a message,
    /// and each message is logged once.
    fn report(&mut self) {
        self.changed_at = None;
        if self.is_wrong() {
            if !std::mem::replace(&mut self.has_alarmed, true) {
                self.context.log(Level::Alarm, self.mismatch());
            }
            return;
        }
        if std::mem::take(&mut self.has_alarmed) {
            self.context.log(Level::Info, "hits have now come from the map's channels".to_owned());
        }
        let needs_warning =
            |module: &Module| !self.rows.contains_key(module) && !self.warned.contains(module);
        let unmapped: Vec<_> = self.modules().filter(needs_warning).collect();
        if !unmapped.is_empty() {
            let modules = describe(unmapped.iter().copied());
            let text = format!("the map has no row for {modules}, whose hits are left out");
            self.context.log(Level::Warning, text);
            self.warned.extend(unmapped);
        }
    }
}

/// Lists modules by crate, as in `ROC 1 (slots 3, 4) and ROC 2 (slot 3)`.
fn describe(modules: impl Iterator<Item = Module>) -> String {
    let sorted: BTreeSet<Module> = modules.collect();
    let modules = Vec::from_iter(sorted);
    let describe_crate = |modules: &[Module]| {
        let slots = Vec::from_iter(modules.iter().map(|(_, slot)| slot.to_string())).join(", ");
        format!("ROC {} (slot{} {slots})", modules[0].0, if modules.len() > 1 { "s" } else { "" })
    };
    let mut crates: Vec<_> = modules.chunk_by(|a, b| a.0 == b.0).map(describe_crate).collect();
    if crates.len() > MAX_NAMED_CRATES {
        let rest = crates.split_off(MAX_NAMED_CRATES);
        crates.push(format!("{} more", rest.len()));
    }
    crates.join(" and ")
}
