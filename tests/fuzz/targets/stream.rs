//! Fuzzes the scanner of a TCP link's stream.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| readout_fuzz::stream(bytes));
