//! Fuzzes the policy language. Any text must either be refused with a message, or give a policy
//! that can be printed and parsed again, and runs without a panic.

#![no_main]

use laneway_core::{Capabilities, Offence, Rows, Tokens};
use laneway_policies::{Script, Source};
use laneway_sim::Sim;
use laneway_testkit::{Breach, Call, Cue, Trial};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let source = Source::new("fuzzed", String::from_utf8_lossy(bytes));
    if let Ok(script) = Script::parse(&source) {
        let printed = Source::new("printed", script.to_string());
        assert_eq!(Script::parse(&printed).unwrap(), script);
    }
    let policy = match source.build() {
        Ok(policy) => policy,
        Err(error) => return assert!(error.to_string().contains("fuzzed"), "{error}"),
    };

    let device = Capabilities::new(1000, Tokens(64)).slots(2).max_rows(Rows(16)).hidden_buffers(1);
    let run = Trial::new(Sim::new(device.shared_pages(true))).policy(policy).run([
        Call::sized(3, 6).with(|request| request.tenant("a").label("kind", "chat")),
        Call::sized(40, 2).on(0, Cue::Tokens(1)).yields(Cue::Steps(1)),
        Call::sized(2, 2).on(1, Cue::Steps(1)).with(|request| request.tenant("b").priority(1)),
    ]);
    let mut violations = run.violations.iter();
    assert_eq!(violations.find(|it| !matches!(it.breach, Breach::Promise(_))), None);
    assert_eq!(run.ejection.filter(|it| it.offence != Offence::Idled), None);
});
