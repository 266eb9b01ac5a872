#!/usr/bin/env python3
"""Writes tests/suite/tiny_hybrids.json: tiny random hybrid models, and transformers' results.

    tests/peers/tiny_hybrids.py

It needs torch and transformers. The weights are recorded as in tiny_models.py. Each model reads one
long text in float32 and in bf16. The file keeps the float32 log-probabilities, and how far the bf16
ones are from them, which is the yardstick for our own error.
"""

import copy
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from tiny_models import Json, Weights, stream, usual_scale

CASES = Path(__file__).parent.parent / "suite" / "tiny_hybrids.json"

# Over six pages of random ids. N-grams start afresh after END, so the text has it alone, twice in a
# row, and on both sides of a page's edge.
END = 2
IDS = [3 + int(number) % 87 for number in stream(1 << 30, 400)]
for position in (20, 63, 128, 200, 201, 300, 302):
    IDS[position] = END

# A GPU accepts all these sizes.
DECODER: Json = {
    "vocab_size": 96,
    "hidden_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-4,
    "eos_token_id": END,
}
ROPE: Json = {"rope_type": "default", "rope_theta": 1000.0, "partial_rotary_factor": 0.25}
MROPE: Json = {**ROPE, "mrope_section": [3, 3, 2], "mrope_interleaved": True}
YARN: Json = {
    **MROPE,
    "rope_type": "yarn",
    "factor": 8.0,
    "original_max_position_embeddings": 64,
    "partial_rotary_factor": 0.5,
}
DENSE: Json = {**DECODER, "intermediate_size": 64, "rope_parameters": MROPE}
MIXTURE: Json = {
    **DECODER,
    "num_experts": 4,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
    "rope_parameters": MROPE,
}
PUBLISHED_HEADS: Json = {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
QWEN4: Json = {
    **MIXTURE,
    "output_gate_type": "sigmoid",
    "hc_lowrank": 16,
    "indexer_n_heads": 4,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 64,
    "indexer_compress_ratio": 4,
    "indexer_budget": 96,
    "ple_layer_ids": [2],
    "ple_embed_dim": 128,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 100,
    "split_ngram_parts": 3,
}
ENCODER: Json = {
    "depth": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_heads": 1,
    "out_hidden_size": 64,
    "num_position_embeddings": 16,
}
DELTA, ATTENTION = "linear_attention", "full_attention"


def multimodal(text: Json, **outer: Any) -> Json:
    tokens = {"image_token_id": 95, "video_token_id": 94}
    tokens |= {"vision_start_token_id": 92, "vision_end_token_id": 93}
    return {"text_config": text, "vision_config": ENCODER, **tokens, **outer}


MODELS: dict[str, tuple[str, Json]] = {
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", multimodal(DENSE, tie_word_embeddings=True)),
    "qwen3_5_text": (
        "Qwen3_5ForCausalLM",
        {**DENSE, "rope_parameters": YARN, "layer_types": [ATTENTION, DELTA, DELTA, ATTENTION]},
    ),
    "qwen3_5_moe": ("Qwen3_5MoeForConditionalGeneration", multimodal(MIXTURE)),
    "qwen3_5_moe_text": ("Qwen3_5MoeForCausalLM", {**MIXTURE, **PUBLISHED_HEADS}),
    "qwen3_next": (
        "Qwen3NextForCausalLM",
        {
            **DENSE,
            **MIXTURE,
            "rope_parameters": ROPE,
            "mlp_only_layers": [1],
            "linear_value_head_dim": 64,
        },
    ),
    "qwen4_exp": ("Qwen4ExpForConditionalGeneration", multimodal(QWEN4)),
    "qwen4_exp_text": (
        "Qwen4ExpForCausalLM",
        {
            **QWEN4,
            "rope_parameters": YARN,
            "layer_types": [DELTA, ATTENTION, DELTA, ATTENTION],
            "output_gate_type": None,
            "norm_topk_prob": False,
            "hc_count": 2,
            "ple_layer_ids": [1, 3],
            "ple_embed_dim": 192,
            "ngram_size": 4,
            "ple_conv_kernel_size": 3,
            "seed": 7,
            "eos_token_id": [END, 1],
        },
    ),
}


def scale(name: str, tensor: Any) -> tuple[float, float]:
    if name.endswith("A_log"):
        # The heads remember from one position to thousands.
        return 2.3, -4.0
    if name.endswith(("dt_bias", "linear_attn.norm.weight", "ngram_embedding.weight")):
        return 1.0, 0.0
    if name.endswith("embed_tokens.weight"):
        return 0.25, 0.0
    if name.endswith("hc_norm.weight"):
        # Mixing shrinks the streams, and these gains make up for that.
        return 2.0, 0.0
    if name.endswith("self_attn.o_proj.weight"):
        # Attention averages many positions, and would otherwise count for little.
        return 4 * tensor.shape[-1] ** -0.5, 0.0
    if tensor.ndim == 1 and "visual" not in name:
        # The model adds 1 to these gains.
        return 0.5, 0.0
    return usual_scale(name, tensor)


def logprobs(model: Any) -> Any:
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([IDS])).logits[0].double()
    return logits.log_softmax(-1)[range(len(IDS) - 1), IDS[1:]]


def case(architecture: str, fields: Json, folder: Path) -> Json:
    model_class = getattr(transformers, architecture)
    model = model_class(model_class.config_class(**copy.deepcopy(fields))).eval()
    weights = Weights(model, scale)
    model.save_pretrained(folder)
    exact = logprobs(model)
    # Loading keeps in float32 what transformers wants there, as a cast would not.
    rounded = logprobs(model_class.from_pretrained(folder, dtype=torch.bfloat16).eval())
    return {
        "config": json.loads((folder / "config.json").read_text()),
        "ids": IDS,
        "logprobs": exact.round(decimals=4).tolist(),
        "bf16_error": round((rounded - exact).square().mean().sqrt().item(), 5),
        "held": weights.describe_all(model.state_dict()),
        "saved": weights.describe_all(load_file(folder / "model.safetensors")),
    }


def main() -> None:
    cases = {}
    for name, (architecture, fields) in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            cases[name] = case(architecture, fields, Path(scratch))
        print(f"{name}: bf16 is off by {cases[name]['bf16_error']}")
    text = json.dumps(cases, separators=(",", ":"))
    for start in ('{"name"', '"config"', '"ids"', '"logprobs"'):
        text = text.replace(start, "\n" + start)
    CASES.write_text(text + "\n")


if __name__ == "__main__":
    main()
