//! Fuzzes the parser of the legacy TCP stream.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| readout_fuzz::legacy(bytes));
