//! The `test-engines` binary: the appliance, plus Rust user engines that the end-to-end tests need. They use
//! only the public API, as a user's would.

use readout::{ColumnKind, Counter, Engine, Event, Events, Hits, Members, Registry, Secret, Setup};
use schemars::JsonSchema;
use serde::Deserialize;

/// Passes events on, and fails at the batch that holds the first event at or after `at_ns`.
#[derive(Deserialize, JsonSchema)]
struct Faulty {
    /// The kind of failure: `refuse` (to open), `panic`, `error`, `state` (an undeclared one), `time`
    /// (outside the batch) or `hang`.
    how: String,
    at_ns: i64,
    /// Whether the previous event started before `at_ns`.
    #[serde(skip)]
    was_early: bool,
}

impl Engine for Faulty {
    const NAME: &str = "faulty";
    type Input = Events;
    type Output = Events;

    fn open(&mut self, _: &Setup<'_>) -> readout::Result {
        if self.how == "refuse" { Err("it will not open".into()) } else { Ok(()) }
    }

    fn process(&mut self, input: &Events, output: &mut Events) -> readout::Result {
        for mut event in input.iter() {
            let is_early = event.start_ns < self.at_ns;
            let was_early = std::mem::replace(&mut self.was_early, is_early);
            if was_early && !is_early {
                match &*self.how {
                    "panic" => panic!("a bug"),
                    "error" => return Err("a bad batch".into()),
                    "state" => event.set_state("undeclared"),
                    "time" => event.start_ns = -1,
                    _ => loop {
                        std::thread::park();
                    },
                }
            }
            output.push(event);
        }
        Ok(())
    }
}

/// An engine that takes hits and events together. It counts the hits, the hits that belong to events, and the
/// events whose first hit arrived in the same call of `process`.
#[derive(Deserialize, JsonSchema)]
struct JoinCounter {
    #[serde(skip)]
    counters: [Counter; 3],
    #[serde(skip)]
    members: Members,
}

impl Engine for JoinCounter {
    const NAME: &str = "join-counter";
    type Input = (Hits, Events);
    type Output = ();

    fn open(&mut self, setup: &Setup<'_>) -> readout::Result {
        self.counters = ["hits", "members", "beside_their_hits"].map(|name| setup.counter(name));
        Ok(())
    }

    fn process(&mut self, (hits, events): (&Hits, &Events), (): &mut ()) -> readout::Result {
        let times: std::collections::HashSet<_> = hits.iter().map(|hit| hit.time_ns).collect();
        self.counters[0].add(hits.len() as u64);
        for (event, members) in self.members.of(events) {
            self.counters[1].add(members.len() as u64);
            self.counters[2].add(times.contains(&event.start_ns).into());
        }
        Ok(())
    }
}

/// Passes events on. After each event with an even charge, it adds a copy with a charge of 1, and a new event
/// with a charge of 2.
#[derive(Deserialize, JsonSchema)]
struct Duplicator {}

impl Engine for Duplicator {
    const NAME: &str = "duplicator";
    const STATELESS: bool = true;
    type Input = Events;
    type Output = Events;

    fn process(&mut self, input: &Events, output: &mut Events) -> readout::Result {
        for mut event in input.iter() {
            output.push(event);
            if event.charge % 2 == 0 {
                event.charge = 1;
                output.push(event);
                output.push(Event::new(event.start_ns, event.end_ns, 1, 2));
            }
        }
        Ok(())
    }
}

/// Makes an event from each group of two or more hits within `span_ns`.
#[derive(Deserialize, JsonSchema)]
struct Pairs {
    span_ns: u32,
    /// Whether the engine tells the appliance, through `window_ns`, that it looks at a time window of
    /// `span_ns`.
    declares: bool,
}

impl Engine for Pairs {
    const NAME: &str = "pairs-in-rust";
    const STATELESS: bool = true;
    type Input = Hits;
    type Output = Events;

    fn window_ns(&self) -> Option<u32> {
        self.declares.then_some(self.span_ns)
    }

    fn process(&mut self, input: &Hits, output: &mut Events) -> readout::Result {
        let mut hits: Vec<_> = input.iter().collect();
        hits.sort_unstable();
        let mut rest = &hits[..];
        while let Some(first) = rest.first() {
            let count = rest.partition_point(|hit| hit.time_ns <= first.time_ns + i64::from(self.span_ns));
            let charge = rest[..count].iter().map(|hit| u64::from(hit.charge)).sum();
            if count >= 2 {
                output.push(Event::new(first.time_ns, rest[count - 1].time_ns, count as u32, charge));
            }
            rest = &rest[count..];
        }
        Ok(())
    }
}

/// Puts its secret in an error or a panic message at the end of a run.
#[derive(Deserialize, JsonSchema)]
struct SecretLeaker {
    panics: bool,
    #[serde(skip)]
    key: Secret,
}

impl Engine for SecretLeaker {
    const NAME: &str = "secret-leaker";
    type Input = Hits;
    type Output = ();

    fn open(&mut self, setup: &Setup<'_>) -> readout::Result {
        self.key = setup.secret("key")?;
        Ok(())
    }

    fn process(&mut self, _: &Hits, (): &mut ()) -> readout::Result {
        Ok(())
    }

    fn end_run(&mut self) -> readout::Result {
        let text = format!("the key {} of {} bytes is wrong", self.key.expose(), self.key.expose().len());
        if self.panics { panic!("{text}") } else { Err(text.into()) }
    }
}

/// Counts how many of its replicas have been given any events, and passes none on.
#[derive(Deserialize, JsonSchema)]
struct ReplicaProbe {
    #[serde(skip)]
    replicas_used: Counter,
    #[serde(skip)]
    is_counted: bool,
}

impl Engine for ReplicaProbe {
    const NAME: &str = "replica-probe";
    const STATELESS: bool = true;
    type Input = Events;
    type Output = Events;

    fn open(&mut self, setup: &Setup<'_>) -> readout::Result {
        self.replicas_used = setup.counter("replicas_used");
        Ok(())
    }

    fn process(&mut self, events: &Events, _: &mut Events) -> readout::Result {
        if !self.is_counted && events.iter().next().is_some() {
            self.is_counted = true;
            self.replicas_used.add(1);
        }
        Ok(())
    }
}

/// Gives each event the column `half`. After it, adds an event that owns its hits of 2,000 counts or more.
#[derive(Deserialize, JsonSchema)]
struct LargeHits {
    #[serde(skip)]
    members: Members,
}

impl Engine for LargeHits {
    const NAME: &str = "large-hits";
    const STATELESS: bool = true;
    const COLUMNS: &[(&str, ColumnKind)] = &[("half", ColumnKind::Real), ("origin", ColumnKind::Integer)];
    type Input = Events;
    type Output = Events;

    fn process(&mut self, input: &Events, output: &mut Events) -> readout::Result {
        for (event, hits) in self.members.of(input) {
            let twice = event.integer("twice").ok_or("the column `twice` is missing")?;
            output.push(event);
            output.set("half", twice as f64 / 4.0);
            let large = hits.iter().copied().filter(|hit| hit.charge >= 2000);
            if large.clone().next().is_some() {
                output.push_with_hits(Event::new(event.start_ns, event.end_ns, 0, 0), large);
                output.set("origin", twice);
            }
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    Registry::new()
        .with::<Faulty>()
        .with::<JoinCounter>()
        .with::<Duplicator>()
        .with::<Pairs>()
        .with::<SecretLeaker>()
        .with::<ReplicaProbe>()
        .with::<LargeHits>()
        .main()
}
