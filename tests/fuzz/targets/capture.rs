//! Fuzzes the reader of pcap and pcapng files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| readout_fuzz::capture(bytes));
