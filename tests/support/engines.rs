//! The appliance with engines that fail on demand, a join and an event finder, all written as a user would.

use readout::{Counter, Engine, Event, Events, Hits, Members, Registry, Secret, Setup};
use schemars::JsonSchema;
use serde::Deserialize;

/// Passes events on, and goes wrong at the one batch that holds the first event from `at_ns`.
#[derive(Deserialize, JsonSchema)]
struct Faulty {
    how: String,
    at_ns: i64,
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
            if std::mem::replace(&mut self.was_early, event.start_ns < self.at_ns) && !self.was_early {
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

/// Counts what it is given at each port, and the members of the events.
#[derive(Deserialize, JsonSchema)]
struct Tally {
    #[serde(skip)]
    counters: [Counter; 3],
    #[serde(skip)]
    members: Members,
}

impl Engine for Tally {
    const NAME: &str = "tally";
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

/// Passes events on. After each whose charge is even it adds a copy with a charge of 1, and a new one with 2.
#[derive(Deserialize, JsonSchema)]
struct Echo {}

impl Engine for Echo {
    const NAME: &str = "echo";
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

/// Makes an event of each two or more hits within `span_ns`.
#[derive(Deserialize, JsonSchema)]
struct Pairs {
    span_ns: u32,
    /// Whether it tells the appliance of its window.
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

/// Gives its secret away at the end of a run, in an error or a panic.
#[derive(Deserialize, JsonSchema)]
struct Careless {
    panics: bool,
    #[serde(skip)]
    key: Secret,
}

impl Engine for Careless {
    const NAME: &str = "careless";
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

fn main() -> std::process::ExitCode {
    Registry::new().with::<Faulty>().with::<Tally>().with::<Echo>().with::<Pairs>().with::<Careless>().main()
}
