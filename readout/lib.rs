//! A streaming-readout appliance for Jefferson Lab's VTP and FADC250.
//!
//! This crate is the only public Rust interface. The crates behind it are private, and change freely.

use std::process::ExitCode;

/// The `readout` command, with this process's arguments.
pub fn main() -> ExitCode {
    readout_app::main(std::env::args_os())
}
