//! `acwec`: finds events. The method is in `readout_kernels::acwec`; here it is told what is missing.

use std::collections::VecDeque;

use readout_kernels::Isa;
use readout_kernels::acwec::{Acwec, MAX_SPAN_NS, MAX_WINDOW_NS, Mode, Rules};
use readout_runtime::{Control, Counter, Draft, Engine, Result, Shared, Station};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::data::{Events, Hits};
use crate::settings::value;
use crate::{Context, Settings};

/// Finds events: groups of hits that are close in time.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AcwecSettings {
    /// The definition: `window` or `density`.
    #[serde(default)]
    mode: ModeName,
    /// N: the fewest hits in a window, or near a core hit.
    #[serde(default = "value::<4>")]
    #[schemars(range(min = 1, max = 1_000_000))]
    min_hits: u32,
    /// T: the length of a window, or how far "near" reaches each way.
    #[serde(default = "value::<16>")]
    #[schemars(range(max = MAX_WINDOW_NS))]
    window_ns: u32,
    /// A cluster that outgrows this is cut into events, each flagged.
    #[serde(default = "value::<1_000_000>")]
    #[schemars(range(max = MAX_SPAN_NS))]
    max_span_ns: u32,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ModeName {
    #[default]
    Window,
    Density,
}

impl Settings for AcwecSettings {
    const ENGINE: &str = "acwec";
    const INPUT: Option<&str> = Some(Hits::NAME);
    const OUTPUT: Option<&str> = Some(Events::NAME);

    fn open(&self, context: &Context) -> Result<Station> {
        let Self { min_hits, window_ns, max_span_ns, .. } = *self;
        let mode = match self.mode {
            ModeName::Window => Mode::Window,
            ModeName::Density => Mode::Density,
        };
        Ok(Station::engine(Finder {
            acwec: Acwec::new(Rules { mode, min_hits, window_ns, max_span_ns }, Isa::best()),
            undecided: VecDeque::with_capacity(256),
            settled_ns: 0,
            counted: [0; 2],
            decoded: context.counter("hits.decoded"),
            clustered: context.counter("hits.clustered"),
            noise: context.counter("hits.noise"),
            dropped: context.counter("hits.dropped"),
            found: context.counter("events.found"),
            charge: context.counter("events.charge"),
        }))
    }
}

struct Finder {
    acwec: Acwec,
    /// The batches with hits at or after `settled_ns`.
    undecided: VecDeque<Shared<Hits>>,
    settled_ns: i64,
    /// The clustered and noise hits that the counters have been given.
    counted: [u64; 2],
    decoded: Counter,
    clustered: Counter,
    noise: Counter,
    dropped: Counter,
    found: Counter,
    charge: Counter,
}

impl Finder {
    /// Completes a batch whose events are all those before `settled_ns`.
    fn publish(&mut self, settled_ns: i64, output: &mut Draft<Events>) {
        output.time_ns = std::mem::replace(&mut self.settled_ns, settled_ns)..settled_ns;
        let sources = self.undecided.iter().take_while(|hits| hits.extent().time_ns.start < settled_ns);
        output.sources.extend(sources.cloned());
        while self.undecided.pop_front_if(|hits| hits.extent().time_ns.end <= settled_ns).is_some() {}

        let [clustered, noise] =
            std::mem::replace(&mut self.counted, [self.acwec.clustered_hits(), self.acwec.noise_hits()]);
        self.clustered.add(self.counted[0] - clustered);
        self.noise.add(self.counted[1] - noise);
        self.found.add(output.events.len() as u64);
        self.charge.add(output.events.iter().map(|event| event.charge).sum());
    }
}

impl Engine for Finder {
    type Input = Hits;
    type Output = Events;

    fn process(&mut self, input: &Shared<Hits>, output: &mut Draft<Events>) -> Result {
        // Whatever in the batch's extent is not a whole frame is missing.
        let (mut whole_until, mut hits) = (input.extent().time_ns.start, 0);
        for (frame, decoded) in input.frames() {
            self.acwec
                .mark_gap(whole_until..if decoded.whole { frame.time_ns.start } else { frame.time_ns.end });
            whole_until = frame.time_ns.end;
            let banks = input.words(&input.fadc[decoded.fadc.clone()]).map(|(_, words)| words);
            hits += self.acwec.push_frame(frame.time_ns.clone(), banks);
        }
        self.acwec.mark_gap(whole_until..input.extent().time_ns.end);
        self.decoded.add(hits as u64);
        if hits > 0 {
            self.undecided.push_back(input.clone());
        }
        self.acwec.collect(&mut output.events);
        self.publish(self.acwec.settled_ns(), output);
        Ok(())
    }

    fn control(&mut self, control: &Control, output: &mut Draft<Events>) -> Result {
        match control {
            Control::RunStart(_) => self.settled_ns = 0,
            Control::RunEnd => {
                self.acwec.finish(&mut output.events);
                self.publish(i64::MAX, output);
            }
            Control::Shed(extent) => {
                self.acwec.mark_gap(extent.time_ns.clone());
                self.decoded.add(extent.hits);
                self.dropped.add(extent.hits);
            }
        }
        Ok(())
    }
}
