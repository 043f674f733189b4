//! Installs the signal handlers that stop a graph.

use std::sync::Arc;

use readout_runtime::Stop;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

/// Makes SIGINT and SIGTERM request an orderly stop, through the returned [`Stop`]. SIGHUP does so too,
/// unless `reloads` is true, which means that the caller reloads the graph on SIGHUP. A second Ctrl-C ends
/// the process at once.
pub fn stop_on_signals(reloads: bool) -> std::io::Result<Stop> {
    let stop = Stop::default();
    let signalled = Arc::default();
    signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&signalled))?;
    signal_hook::flag::register(SIGINT, signalled)?;
    for signal in [SIGINT, SIGTERM].into_iter().chain((!reloads).then_some(SIGHUP)) {
        signal_hook::flag::register(signal, stop.flag())?;
        signal_hook::flag::register(signal, readout_console::log::signal_flag())?;
    }
    // Catching SIGXFSZ turns a limit on file size into an error that the recorder reports. By default the
    // signal would end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(stop)
}
