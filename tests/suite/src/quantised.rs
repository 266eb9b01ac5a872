//! A GGUF file of a random mixture of experts in Q4_K.

use laneway_models::Shape;

use crate::experts::Noise;
use crate::gguf::{File, Tensor};

/// ggml's id for Q4_K. Each of its blocks holds `BLOCK` numbers.
const Q4_K: u32 = 12;
const BLOCK: usize = 256;

/// A `qwen3moe` model of this `shape`, whose widths must be multiples of 256. It has no tokenizer.
pub fn mixture(shape: &Shape, context: u32) -> File {
    let Shape { layers, width, heads, vocabulary, .. } = *shape;
    let experts = shape.experts.expect("a mixture has experts");
    let inner = experts.inner;
    let mut file = File::default().with("general.architecture", "qwen3moe");
    for (key, value) in [
        ("block_count", layers),
        ("context_length", context as usize),
        ("embedding_length", width),
        ("feed_forward_length", inner),
        ("expert_feed_forward_length", inner),
        ("attention.head_count", heads.query),
        ("attention.head_count_kv", heads.kv),
        ("attention.key_length", heads.size),
        ("expert_count", experts.count),
        ("expert_used_count", experts.per_row),
    ] {
        file = file.with(&format!("qwen3moe.{key}"), value);
    }

    let mut noise = Noise(3);
    let mut add = |stem: &str, sizes: &[usize]| {
        let name = format!("{stem}.weight");
        file.tensors.push(match *sizes {
            [gains] => Tensor::new(&name, sizes, &vec![1.5; gains]),
            _ => Tensor { name, shape: sizes.into(), kind: Q4_K, bytes: matrix(&mut noise, sizes) },
        });
    };
    add("token_embd", &[vocabulary, width]);
    add("output_norm", &[width]);
    add("output", &[vocabulary, width]);
    for layer in 0..layers {
        let tensors: [(&str, &[usize]); 12] = [
            ("attn_norm", &[width]),
            ("attn_q", &[heads.query_width(), width]),
            ("attn_k", &[heads.kv_width(), width]),
            ("attn_v", &[heads.kv_width(), width]),
            ("attn_q_norm", &[heads.size]),
            ("attn_k_norm", &[heads.size]),
            ("attn_output", &[width, heads.query_width()]),
            ("ffn_norm", &[width]),
            ("ffn_gate_inp", &[experts.count, width]),
            ("ffn_gate_exps", &[experts.count, inner, width]),
            ("ffn_up_exps", &[experts.count, inner, width]),
            ("ffn_down_exps", &[experts.count, width, inner]),
        ];
        tensors.into_iter().for_each(|(name, sizes)| add(&format!("blk.{layer}.{name}"), sizes));
    }
    file
}

/// Returns a random matrix in Q4_K. Each number is `(code - 7.5) × step` for a four-bit code, with
/// a step that keeps a row's norm near 1.
fn matrix(noise: &mut Noise, sizes: &[usize]) -> Vec<u8> {
    // Random codes of four bits have a standard deviation of 4.6.
    let halvings = (4.6 * (sizes[sizes.len() - 1] as f64).sqrt()).log2().round() as u16;
    // A block's two scales, as f16 bits: the step between consecutive codes, and an offset of 7.5
    // (1.875 × 4) such steps.
    let scales = [(15 - halvings) << 10, (17 - halvings) << 10 | 0x380].map(u16::to_le_bytes);
    // Each of the eight sub-blocks multiplies both of the block's `scales` by 1.
    let multiples = [1, 1, 1, 1, 1, 1, 1, 1, 0x11, 0x11, 0x11, 0x11];
    // Each block copies its codes from a random offset in this list, which is quicker than drawing
    // them.
    let codes = Vec::from_iter((0..(1 << 16) + BLOCK).map(|_| noise.next() as u8));
    let mut bytes = Vec::new();
    for _ in 0..sizes.iter().product::<usize>() / BLOCK {
        bytes.extend_from_slice(scales.as_flattened());
        bytes.extend_from_slice(&multiples);
        bytes.extend_from_slice(&codes[noise.next() as usize >> 16..][..BLOCK / 2]);
    }
    bytes
}
