//! Fuzzes the scheduler's guard with generated policies.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| laneway_testkit::fuzz::guard(bytes));
