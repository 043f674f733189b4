//! The engine that each replica of `acwec` runs. It does all the clustering that needs no neighbouring batch.

use readout_data::Hits;
use readout_kernels::Isa;
use readout_kernels::acwec::{Part, Preparer, Rules};
use readout_runtime::{Batch, Draft, Engine, Result, Shared};

/// A batch of hits, with the work that a replica has done on it.
#[derive(Default)]
pub struct PreparedHits {
    pub hits: Option<Shared<Hits>>,
    pub part: Part,
}

impl Batch for PreparedHits {
    fn clear(&mut self) {
        self.hits = None;
        self.part.clear();
    }

    fn count(&self, state: Option<&str>) -> u64 {
        self.hits.as_ref().map_or(0, |hits| hits.count(state))
    }
}

pub struct Replica(Preparer);

impl Replica {
    pub fn new(rules: Rules) -> Self {
        Self(Preparer::new(rules, Isa::best()))
    }
}

impl Engine for Replica {
    type Input = Hits;
    type Output = PreparedHits;

    fn process(&mut self, input: &Shared<Hits>, output: &mut Draft<PreparedHits>) -> Result {
        for frame in &input.frames {
            let banks = input.banks(frame).map(|(_, words)| words);
            self.0.push_frame(&mut output.part, frame.time_ns.clone(), banks);
        }
        self.0.finish(&mut output.part);
        output.hits = Some(input.clone());
        Ok(())
    }
}
