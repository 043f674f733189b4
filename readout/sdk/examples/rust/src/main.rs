//! An example program that is the whole `readout` appliance, plus one engine of its own.

use readout::{Engine, Hits, Registry};

/// Keeps the hits that have enough charge.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Threshold {
    /// The least charge to keep.
    counts: u16,
}

impl Engine for Threshold {
    const NAME: &str = "threshold";
    const STATELESS: bool = true;
    type Input = Hits;
    type Output = Hits;

    fn process(&mut self, input: &Hits, output: &mut Hits) -> readout::Result {
        input.iter().filter(|hit| hit.charge >= self.counts).for_each(|hit| output.push(hit));
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    Registry::new().with::<Threshold>().main()
}
