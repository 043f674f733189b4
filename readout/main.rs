//! The appliance.

fn main() -> std::process::ExitCode {
    readout::main()
}
