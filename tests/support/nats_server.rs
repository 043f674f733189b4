//! Starts a private NATS server, and fleet workers that use it. Shared by the tests and the benchmarks.

use crate::process::{Dir, Process};

pub struct Nats {
    pub url: String,
    pub server: Process,
}

impl Dir {
    /// Starts a NATS server with JetStream on a free loopback port, and waits until it is ready.
    pub fn nats(&self, flags: &str) -> Nats {
        let mut server = self.start(&format!("nats-server -js -sd store -a 127.0.0.1 -p -1 {flags}"));
        let url = format!("nats://{}", server.wait_for("client connections on "));
        server.wait_for("Server is ready");
        Nats { url, server }
    }

    /// Starts `readout worker`, and waits until it is ready.
    pub fn worker(&self, url: &str, flags: &str) -> Process {
        let mut worker = self.start(&format!("readout worker --nats {url} {flags}"));
        worker.wait_for("ready");
        worker
    }
}
