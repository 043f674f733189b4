//! The short way through a thread's stations. Where each feeds only the next, and nothing is waiting between
//! them, a batch goes from engine to engine by calls, and the rings stay empty.

use crate::inlet::Inlet;
use crate::station::{Role, Station};

/// A survey stands for this many batches at most, so that a tap that has been opened is noticed.
const SURVEY_BATCHES: u32 = 64;

/// What is known of one thread's stations.
#[derive(Default)]
pub(crate) struct Chains {
    /// For each station, how many from there on a batch can pass through.
    lengths: Vec<usize>,
    batches_left: u32,
}

impl Chains {
    /// Must be called whenever the list changes, or a station that is not a source does anything in another
    /// way.
    #[inline]
    pub fn forget(&mut self) {
        self.batches_left = 0;
    }

    fn survey(&mut self, stations: &[Station]) {
        self.lengths.clear();
        self.lengths.resize(stations.len() + 1, 0);
        for (index, station) in stations.iter().enumerate().rev().filter(|(_, station)| is_clear(station)) {
            let leads_on = stations.get(index + 1).is_some_and(|next| feeds_only(station, next));
            self.lengths[index] = 1 + if leads_on { self.lengths[index + 1] } else { 0 };
        }
        self.batches_left = SURVEY_BATCHES;
    }

    /// Takes a batch, if there is one, along the chain from `first`. Returns how many stations have had their
    /// turn.
    #[inline]
    pub fn pass(&mut self, stations: &mut [Station], first: usize) -> usize {
        if !matches!(&stations[first].inlet, Some(Inlet::Direct(receiver)) if receiver.has_data()) {
            return 0;
        }
        if self.batches_left == 0 {
            self.survey(stations);
        }
        self.batches_left -= 1;
        let chain = &mut stations[first..first + self.lengths[first]];
        if run(chain).is_none() {
            self.forget();
        }
        chain.len()
    }
}

/// Returns `None` if the chain is no longer as it was.
#[inline]
fn run(chain: &mut [Station]) -> Option<()> {
    let mut carried = None;
    for Station { inlet, role, fittings, .. } in &mut *chain {
        let (Some(Inlet::Direct(receiver)), Role::Engine(host)) = (inlet, role) else { return None };
        let batch = carried.inspect(|batch| receiver.meter(batch)).or_else(|| receiver.pop_data())?;
        let output = host.process(batch, fittings)?;
        fittings.fan.number(&output);
        carried = Some(output);
    }
    let fan = &mut chain.last_mut()?.fittings.fan;
    fan.data(carried?);
    (!fan.has_backlog()).then_some(())
}

/// Whether a batch would need nothing of the station but a call to its engine.
fn is_clear(Station { inlet, role, fittings, .. }: &Station) -> bool {
    matches!((inlet, role), (Some(Inlet::Direct(_)), Role::Engine(host)) if host.is_plain())
        && fittings.instance.logic.is_some()
        && !fittings.fan.is_blocked()
}

fn feeds_only(station: &Station, next: &Station) -> bool {
    let arc = (station.fittings.fan.only_arc(), &next.inlet);
    matches!(arc, (Some(sender), Some(Inlet::Direct(receiver))) if receiver.is_empty_end_of(sender))
}
