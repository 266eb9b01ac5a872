//! What the device does when it is asked for more than the machine has.

use std::num::NonZeroUsize;

use laneway_cpu::{Cpu, Isa};
use laneway_device::{
    CacheSize, Device, DeviceError, Heads, KvShape, Lane, Pages, Rows, Tokens, Workspace,
};

const KV: KvShape = KvShape { layers: 24, heads: Heads { query: 16, kv: 8, size: 64 } };

#[test]
fn only_available_instruction_sets_open() {
    for isa in [Isa::Avx512Bf16, Isa::Avx512, Isa::Avx2, Isa::Portable] {
        match Cpu::with_isa(isa, None) {
            Ok(cpu) => assert!(Isa::available().contains(&cpu.isa()) && cpu.isa() == isa),
            Err(error) => {
                assert!(!Isa::available().contains(&isa));
                assert!(error.to_string().ends_with(&format!("this processor has no {isa}")));
            }
        }
    }
}

#[test]
fn absurd_sizes_are_errors() {
    let error = Cpu::new(Some(NonZeroUsize::MAX)).unwrap_err();
    assert!(error.to_string().contains("at most 1024 threads"), "{error}");

    let cpu = Cpu::new(None).unwrap();
    let out_of_memory = |error| matches!(error, Some(DeviceError::OutOfMemory { .. }));
    assert!(out_of_memory(cpu.hidden(Rows::MAX, usize::MAX).err()));
    assert!(out_of_memory(
        cpu.cache(CacheSize::paged(KvShape { layers: 1 << 24, ..KV }, Pages::MAX)).err()
    ));
    let all = usize::MAX;
    let workspace =
        Workspace { rows: Rows::MAX, spans: all, context: Tokens::MAX, table_words: all };
    let program = laneway_device::conformance::shapes()[1].program();
    assert!(out_of_memory(cpu.queue(Lane::Read, &program, &workspace).err()));
}

#[test]
#[cfg(target_os = "linux")]
fn a_cache_and_buffers_cost_nothing_until_written() {
    let cpu = Cpu::new(None).unwrap();
    let _held = (
        cpu.cache(CacheSize::paged(KV, Pages(1000))).unwrap(),
        cpu.hidden(Rows(1 << 18), 1024).unwrap(),
    );
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(kib < 100_000, "4 GiB of untouched room took {kib} KiB");
}
