//! The two loops that the appliance is compared with: the "bare loop", which only receives frames, and a loop
//! that only reads the clock, to measure the host's jitter.

use std::time::{Duration, Instant};

use anyhow::Result;
use readout_net::Arrival;
use readout_wire::control_event::Control;
use readout_wire::demux_by_sender::Demux;
use readout_wire::slice_scanner::Token;
use readout_wire::udp_reassembly::Arrived;

use crate::FRAME;
use crate::receive_path_choice::ReceivePath;
use crate::run_on_thread::run_pinned;
use crate::sender::{Load, SendTimes};
use crate::trial_setup::Setup;

/// Runs the receive-only reference loop, which busy-polls a receive path on the core that the appliance's
/// source uses. Returns the send times, and for each frame when its last byte arrived, or `None` if the frame
/// was incomplete.
pub fn receive(setup: &Setup, path: ReceivePath, load: Load) -> Result<(SendTimes, Vec<Option<Instant>>)> {
    let mut receiver = setup.open(path)?.receivers.remove(0);
    let all_links = load.workload.shape().total_links();
    // For each frame: how many of its slices have arrived, and when the latest did.
    let mut frames = vec![(0, Instant::now()); load.frames];
    let listen = move |is_over: &(dyn Fn() -> bool + Sync)| {
        let mut links = Demux::<_>::default();
        let mut ended = 0;
        while ended < all_links {
            let has_received = receiver.receive(|_, peer, arrival| {
                // Read the clock before parsing, so that parsing adds nothing to the measured time.
                let now = Instant::now();
                let mut count_token = |token: Token<'_>| match token {
                    Token::Slice(slice) => {
                        if let Some((slices, last_at)) = frames.get_mut(slice.frame() as usize) {
                            *slices += 1;
                            *last_at = now;
                        }
                    }
                    Token::Control(Control::End { .. }, _) => ended += 1,
                    _ => {}
                };
                match arrival {
                    Arrival::Datagram(bytes) => {
                        let visit = |_: &mut (), _, _, token: Token<'_>, _: Option<&_>| count_token(token);
                        links.push_datagram(peer, bytes, Arrived::default(), &mut (), visit);
                    }
                    Arrival::Bytes(bytes) => links.push_bytes(peer, bytes, |_, _, token| count_token(token)),
                    Arrival::Closed => {}
                }
                links.is_link(&peer)
            })?;
            if !has_received && is_over() {
                break;
            }
        }
        Ok(frames.into_iter().map(|(slices, at)| (slices == all_links).then_some(at)).collect())
    };
    setup.send_while(path, load, |is_over| run_pinned(setup.cores[0], || listen(is_over)))
}

/// Measures the host's jitter: spins on the source's core, and returns how late the loop noticed each frame's
/// due time.
pub fn jitter(setup: &Setup, load: Load) -> Result<Vec<Duration>> {
    let mut lateness = vec![Duration::MAX; load.frames];
    run_pinned(setup.cores[0], || {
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
