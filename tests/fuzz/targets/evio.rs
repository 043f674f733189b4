//! Fuzzes the reader of EVIO files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| readout_fuzz::evio(bytes));
