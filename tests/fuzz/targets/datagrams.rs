//! Fuzzes the parsing and reassembly of UDP datagrams.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| readout_fuzz::datagrams(bytes));
