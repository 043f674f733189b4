//! A worker's fast path, which passes a batch from engine to engine by direct calls, without the rings.
//!
//! The fast path applies to a *chain*: consecutive stations on one thread, where each station feeds only the
//! next, and the rings between them are empty.

use crate::station::{Role, Station};
use crate::station_inputs::Inputs;

/// The chains of directly callable engines are recomputed after at most this many batches, so that a newly
/// opened tap is noticed.
const BATCHES_PER_SCAN: u32 = 64;

/// Caches which of one thread's stations form chains, along which a batch can pass by direct calls.
#[derive(Default)]
pub(super) struct Chains {
    /// For each station, how many consecutive stations a batch can pass through by direct calls from there.
    lengths: Vec<usize>,
    batches_until_scan: u32,
}

impl Chains {
    /// Discards the cached chains. Call this whenever the list of stations changes, or a station other than a
    /// source does any work outside the fast path.
    #[inline]
    pub fn invalidate(&mut self) {
        self.batches_until_scan = 0;
    }

    fn scan(&mut self, stations: &[Station]) {
        self.lengths.clear();
        self.lengths.resize(stations.len() + 1, 0);
        for (index, station) in stations.iter().enumerate().rev() {
            if can_be_in_chain(station) {
                let continues = stations.get(index + 1).is_some_and(|next| feeds_only(station, next));
                self.lengths[index] = 1 + if continues { self.lengths[index + 1] } else { 0 };
            }
        }
        self.batches_until_scan = BATCHES_PER_SCAN;
    }

    /// If a batch is waiting at station `first`, passes it along the chain that starts there. Returns the
    /// number of stations in that chain, or 0 if the fast path does not apply.
    #[inline]
    pub fn pass_batch(&mut self, stations: &mut [Station], first: usize) -> usize {
        if !matches!(&stations[first].inputs, Some(Inputs::Direct(receiver)) if receiver.has_data()) {
            return 0;
        }
        if self.batches_until_scan == 0 {
            self.scan(stations);
        }
        self.batches_until_scan -= 1;
        let chain = &mut stations[first..first + self.lengths[first]];
        if call_engines(chain).is_none() {
            self.invalidate();
        }
        chain.len()
    }
}

/// Passes one batch through every engine of `chain`. Returns `None` if the chain is no longer valid, as after
/// a failure or when its output has a backlog.
#[inline]
fn call_engines(chain: &mut [Station]) -> Option<()> {
    let mut previous_output = None;
    for Station { inputs, role, context, .. } in &mut *chain {
        let (Some(Inputs::Direct(receiver)), Role::Engine(engine)) = (inputs, role) else { return None };
        let batch = match previous_output {
            Some(batch) => {
                receiver.count_items(&batch);
                batch
            }
            None => receiver.pop_data()?,
        };
        let output = engine.process_directly(batch, context)?;
        context.outputs.number(&output);
        previous_output = Some(output);
    }
    let outputs = &mut chain.last_mut()?.context.outputs;
    outputs.send_data(previous_output?);
    (!outputs.has_backlog()).then_some(())
}

/// Whether the station would do nothing with a batch but call its engine and send the output.
fn can_be_in_chain(Station { inputs, role, context, .. }: &Station) -> bool {
    matches!(inputs, Some(Inputs::Direct(_)))
        && matches!(role, Role::Engine(engine) if engine.allows_direct_calls())
        && context.instance.engine.as_ref().is_some_and(|engine| !engine.0.defers_work())
        && !context.outputs.is_blocked()
}

/// Whether all the output of `station` goes to `next`, through a ring that is empty.
fn feeds_only(station: &Station, next: &Station) -> bool {
    match (station.context.outputs.only_ring(), &next.inputs) {
        (Some(sender), Some(Inputs::Direct(receiver))) => receiver.is_empty_end_of(sender),
        _ => false,
    }
}
