//! `skip-frames`: leaves stretches of time out of a branch.

use readout_runtime::{Counter, Draft, Engine, Result, Shared, Station};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::data::Frames;
use crate::{Context, Refusal, Settings};

/// Leaves frames out, as if they had been lost. `readout replay` uses it to repeat what a branch shed.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SkipSettings {
    /// The frames that start within each `[from, to)` are left out. The pairs must be in order.
    spans_ns: Vec<[i64; 2]>,
}

impl Settings for SkipSettings {
    const ENGINE: &str = "skip-frames";
    const INPUT: Option<&str> = Some(Frames::NAME);
    const OUTPUT: Option<&str> = Some(Frames::NAME);

    fn check(&self) -> std::result::Result<(), Refusal> {
        Refusal::unless(
            self.spans_ns.as_flattened().is_sorted(),
            "spans_ns",
            "must be in order, with no overlap",
        )
    }

    fn open(&self, context: &Context) -> Result<Station> {
        Ok(Station::engine(Skip {
            edges: self.spans_ns.concat(),
            skipped: context.counter("skipped_frames"),
        }))
    }
}

struct Skip {
    edges: Vec<i64>,
    skipped: Counter,
}

impl Engine for Skip {
    type Input = Frames;
    type Output = Frames;

    fn process(&mut self, input: &Shared<Frames>, output: &mut Draft<Frames>) -> Result {
        for frame in input.frames() {
            if self.edges.partition_point(|&edge| edge <= frame.time_ns.start) % 2 == 0 {
                output.push(
                    frame.number,
                    frame.time_ns.clone(),
                    frame.complete,
                    input.slices_of(frame).iter().cloned(),
                );
            } else {
                self.skipped.add(1);
            }
        }
        Ok(())
    }
}
