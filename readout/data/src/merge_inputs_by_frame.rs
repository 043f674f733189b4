//! Walks several inputs' batches frame by frame, for merging batches of frames or of hits.

use readout_runtime::{Batch, SpliceInput};

/// One input's part of a frame: its batch, the frame there, and the name after the input's colon.
type Part<'a, B, F> = (&'a B, &'a F, Option<&'a str>);

/// Finds the earliest frame, in any input, that starts at or after `from_ns`, and advances `from_ns` past the
/// frame's start. Returns whether every input has that frame, and the part of each input that has it.
pub fn next_frame<'a, B: Batch, F: 'a>(
    inputs: &'a [SpliceInput],
    from_ns: &mut i64,
    frames: fn(&B) -> &Vec<F>,
    start_ns: fn(&F) -> i64,
) -> Option<(bool, impl Iterator<Item = Part<'a, B, F>> + Clone + use<'a, B, F>)> {
    let from = *from_ns;
    let first_of_each = inputs.iter().filter_map(move |input| {
        input.pieces_after::<B>(from).find_map(|(batch, wanted)| {
            let batch_frames = frames(batch);
            let frame = batch_frames
                .get(batch_frames.partition_point(|frame| start_ns(frame) < from.max(wanted.start)))?;
            (start_ns(frame) < wanted.end).then_some((&**batch, frame, input.state()))
        })
    });
    let first_ns = first_of_each.clone().map(|(_, frame, _)| start_ns(frame)).min()?;
    *from_ns = first_ns + 1;
    let parts = first_of_each.filter(move |(_, frame, _)| start_ns(frame) == first_ns);
    Some((parts.clone().count() == inputs.len(), parts))
}
