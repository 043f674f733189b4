//! What the appliance is measured against: a loop that only receives, and one that only reads the clock.

use std::time::{Duration, Instant};

use anyhow::Result;
use readout_net::Arrival;
use readout_wire::control::Control;
use readout_wire::demux::Demux;
use readout_wire::scan::Token;

use super::emulator::Sent;
use super::{FRAME, Load, Path, Rig, pinned};

/// Spins on a path, on the source's core. Returns when the last byte of each frame came, if it did.
pub fn receive(rig: &Rig, path: Path, load: Load) -> Result<(Sent, Vec<Option<Instant>>)> {
    let mut receiver = rig.open(path)?;
    let all_links = load.workload.shape().total_links();
    // How many slices of each frame have come, and when the last did.
    let mut frames = vec![(0, Instant::now()); load.frames];
    let listen = move |is_over: &(dyn Fn() -> bool + Sync)| {
        let mut links = Demux::default();
        let mut ended = 0;
        while ended < all_links {
            let any = receiver.receive(|_, peer, arrival| {
                // The clock comes first, so that finding out which frame this is costs the figure nothing.
                let now = Instant::now();
                let note = |_, _, token: Token<'_>| match token {
                    Token::Slice(slice) => {
                        frames
                            .get_mut(slice.frame() as usize)
                            .into_iter()
                            .for_each(|own| *own = (own.0 + 1, now));
                    }
                    Token::Control(Control::End { .. }, _) => ended += 1,
                    _ => {}
                };
                match arrival {
                    Arrival::Datagram(bytes) => links.push_datagram(peer, bytes, note),
                    Arrival::Bytes(bytes) => links.push_bytes(peer, bytes, note),
                    Arrival::Closed => {}
                }
                links.is_link(&peer)
            })?;
            if !any && is_over() {
                break;
            }
        }
        Ok(frames.into_iter().map(|(slices, at)| (slices == all_links).then_some(at)).collect())
    };
    rig.feed(path, load, |is_over| pinned(rig.cores[0], || listen(is_over)))
}

/// Spins on the source's core with nothing to do. Returns how late it noticed each frame's time.
pub fn jitter(rig: &Rig, load: Load) -> Result<Vec<Duration>> {
    let mut lateness = vec![Duration::MAX; load.frames];
    pinned(rig.cores[0], || {
        let mut due = Instant::now();
        for late in &mut lateness {
            due += FRAME;
            *late = loop {
                if let Some(late) = Instant::now().checked_duration_since(due) {
                    break late;
                }
            };
        }
        Ok(lateness)
    })
}
