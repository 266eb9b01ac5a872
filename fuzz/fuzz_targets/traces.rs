//! Fuzzes the readers of traces and profiles. Any bytes must either be refused with a message, or
//! give a trace in order of time, or a profile that can be printed and parsed again.

#![no_main]

use laneway_sim::Profile;
use laneway_testkit::trace::Trace;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Trace::parse(bytes) {
        Ok(trace) => {
            assert!(trace.requests().len() > 0);
            assert!(trace.requests().is_sorted_by_key(|(time, ..)| time));
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    if let Ok(text) = str::from_utf8(bytes)
        && let Ok(profile) = Profile::parse(text)
    {
        Profile::parse(&profile.to_string()).unwrap();
    }
});
