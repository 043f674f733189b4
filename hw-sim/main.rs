//! The emulator.

fn main() -> std::process::ExitCode {
    hw_sim::main()
}
