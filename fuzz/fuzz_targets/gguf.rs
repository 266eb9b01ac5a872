//! Fuzzes the GGUF reader. Any bytes must either be refused with a message, or give a header whose
//! tensors lie within the file and don't overlap.

#![no_main]

use laneway_gguf::{Header, Vocabulary};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let header = match Header::read(bytes, bytes.len() as u64) {
        Ok(header) => header,
        Err(flaw) => return assert!(!flaw.to_string().is_empty()),
    };
    let mut places = Vec::from_iter(header.tensors.values().map(|x| [x.bytes.start, x.bytes.end]));
    places.sort_unstable();
    assert!(places.into_iter().flatten().chain([bytes.len() as u64]).is_sorted());

    assert!(Vocabulary::stop_tokens(&header.metadata).is_sorted_by(|low, high| low < high));
    match Vocabulary::new(&header.metadata) {
        Ok(vocabulary) => assert!(vocabulary.tokenizer_json.contains("\"vocab\"")),
        Err(flaw) => assert!(!flaw.to_string().is_empty()),
    }
});
