//! The signals that stop a graph.

use std::sync::Arc;

use readout_runtime::Stop;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

/// Makes signals ask for an orderly stop, and SIGHUP too unless it `reloads`. A second Ctrl-C ends the
/// process.
pub fn stop_on_signals(reloads: bool) -> std::io::Result<Stop> {
    let stop = Stop::default();
    let signalled = Arc::default();
    signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&signalled))?;
    signal_hook::flag::register(SIGINT, signalled)?;
    for signal in [SIGINT, SIGTERM].into_iter().chain((!reloads).then_some(SIGHUP)) {
        signal_hook::flag::register(signal, stop.flag())?;
        signal_hook::flag::register(signal, readout_console::log::signal_flag())?;
    }
    // A limit on file size should be an error for the recorder to report, and not the end of the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(stop)
}
