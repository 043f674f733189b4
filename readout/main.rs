//! The appliance.

fn main() -> std::process::ExitCode {
    readout::Registry::new().main()
}
