//! The `hw-sim` executable, which emulates VTP crates.

fn main() -> std::process::ExitCode {
    hw_sim::main()
}
