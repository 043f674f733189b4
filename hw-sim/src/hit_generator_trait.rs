//! The trait for a generator of hits. The standard workloads and the calorimeter model implement it.

use readout_wire::Words;
use readout_wire::hit_word::Port;

/// Generates the hits that the emulated crates send, one frame at a time.
pub trait Detector {
    /// Called when the crates start or restart their frame count, with the time of the first frame.
    fn start(&mut self, _run: u32, _timestamp_ns: u64) -> anyhow::Result<()> {
        Ok(())
    }

    /// Generates the next frame's hits.
    fn advance(&mut self) -> anyhow::Result<()>;

    /// The ports and hit words that `link` carries in the frame that was last generated.
    fn payloads(&self, link: usize) -> impl Iterator<Item = (Port, Words<'_>)> + Clone;
}
