#!/usr/bin/env python3
"""Writes tests/suite/tiny_models.json: tiny random models, and their logits in transformers.

    tests/peers/tiny_models.py --llama-source llama.cpp

It needs torch, transformers, sentencepiece and llama.cpp's source, for the GGUF converter.

The file holds no weights. All are cut from one seeded stream of numbers, which the tests draw too.
Each tensor, as transformers holds it, as it saves it and as the converter writes it, is recorded as
runs of that stream. So the tests take tensors' names and row orders from those programs alone.
"""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file

Json = dict[str, Any]

CASES = Path(__file__).parent.parent / "suite" / "tiny_models.json"
IDS = [(7 + 29 * at + at * at) % 90 for at in range(48)]
# The logits are kept after this many tokens.
LENGTHS = (9, 47, 48)

DECODER: Json = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.01,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
EXPERTS: Json = {**DECODER, "num_local_experts": 4, "num_experts_per_tok": 2}
LLAMA3_ROPE: Json = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR_ROPE: Json = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 4.0}
# Heads of 64 numbers, which a GPU can run too.
WIDE: Json = {**DECODER, "hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
GRANITE: Json = {
    "tie_word_embeddings": True,
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.4,
    "residual_multiplier": 0.7,
    "logits_scaling": 1.5,
}
QWEN_EXPERTS: Json = {"moe_intermediate_size": 32, "num_experts": 6, "num_experts_per_tok": 3}
QWEN2_MOE: Json = {**WIDE, **QWEN_EXPERTS, "shared_expert_intermediate_size": 160}
YARN_ROPE: Json = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 4.0,
    "original_max_position_embeddings": 64,
}
TUNED_YARN_ROPE: Json = {
    **YARN_ROPE,
    "rope_theta": 1e12,
    "beta_fast": 5.0,
    "beta_slow": 2.0,
    "truncate": False,
    "mscale": 6.0,
    "mscale_all_dim": 2.0,
}
ENCODER: Json = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 32,
    "patch_size": 8,
}
MODELS: dict[str, tuple[str, Json]] = {
    "llama3": ("LlamaForCausalLM", {**DECODER, "head_dim": 24, "rope_parameters": LLAMA3_ROPE}),
    "linear": (
        "LlamaForCausalLM",
        {**DECODER, "tie_word_embeddings": True, "rope_parameters": LINEAR_ROPE},
    ),
    "yarn": ("Qwen3ForCausalLM", {**DECODER, "head_dim": 64, "rope_parameters": YARN_ROPE}),
    "yarn_tuned": (
        "LlamaForCausalLM",
        {**DECODER, "head_dim": 64, "rope_parameters": TUNED_YARN_ROPE},
    ),
    "granitemoe": ("GraniteMoeForCausalLM", {**EXPERTS, **GRANITE}),
    "granitemoeshared": (
        "GraniteMoeSharedForCausalLM",
        {**EXPERTS, **WIDE, **GRANITE, "attention_multiplier": 0.1, "shared_intermediate_size": 64},
    ),
    "mistral": ("MistralForCausalLM", {**WIDE, "head_dim": 128, "sliding_window": None}),
    "mixtral": ("MixtralForCausalLM", EXPERTS),
    "qwen2": ("Qwen2ForCausalLM", WIDE),
    "qwen2_moe": ("Qwen2MoeForCausalLM", QWEN2_MOE),
    "qwen2_moe_mixed": (
        "Qwen2MoeForCausalLM",
        {**QWEN2_MOE, "num_hidden_layers": 3, "mlp_only_layers": [1]},
    ),
    "qwen3": ("Qwen3ForCausalLM", {**DECODER, "head_dim": 64, "tie_word_embeddings": True}),
    "qwen3_moe": (
        "Qwen3MoeForCausalLM",
        {**DECODER, **QWEN_EXPERTS, "head_dim": 32, "norm_topk_prob": True},
    ),
    "qwen3_moe_mixed": (
        "Qwen3MoeForCausalLM",
        {
            **WIDE,
            **QWEN_EXPERTS,
            "norm_topk_prob": True,
            "num_hidden_layers": 4,
            "decoder_sparse_step": 2,
        },
    ),
    "idefics3": (
        "Idefics3ForConditionalGeneration",
        {
            "text_config": {**DECODER, "model_type": "llama"},
            "vision_config": ENCODER,
            "image_token_id": 95,
            "pad_token_id": None,
        },
    ),
}


def stream(start: int, count: int) -> Any:
    """Whole numbers from -128 to 127: the top byte of a hash of each one's index."""
    bits = np.arange(start + 1, start + count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return (bits >> np.uint64(56)).astype(np.float32) - 128


def usual_scale(name: str, tensor: Any) -> tuple[float, float]:
    """About what standard deviation a tensor's numbers have, and their mean."""
    # A larger bias on the decoder's values would hide what attention computes.
    if name.startswith("model.layers") and "v_proj.bias" in name:
        return 0.5, 0.0
    # Matrices keep the size of what passes through them, and gains make attention sharp.
    return 1.5 if tensor.ndim == 1 else tensor.shape[-1] ** -0.5, 0.0


class Weights:
    """Fills a model from the stream, and remembers where in the stream each row starts."""

    def __init__(
        self, model: Any, scale: Callable[[str, Any], tuple[float, float]] = usual_scale
    ) -> None:
        self.rows: dict[bytes, tuple[int, float, float]] = {}
        start = 0
        for name, tensor in model.named_parameters():
            columns = tensor.shape[-1]
            size, mean = scale(name, tensor)
            # With a power of two, bf16, f16 and Q8_0 all hold the numbers exactly.
            step = 2.0 ** round(math.log2(size / 74))
            values = stream(start, tensor.numel()) * np.float32(step) + np.float32(mean)
            tensor.data.copy_(torch.from_numpy(values).view(tensor.shape))
            for row in values.reshape(-1, columns):
                self.rows[row.tobytes()] = (start, step, mean)
                start += columns

    def describe(self, name: str, values: Any) -> Json:
        tensor: Json = {"name": name, "shape": list(values.shape)}
        if name == "rope_freqs.weight":
            return {**tensor, "values": values.tolist()}
        if values.dtype == np.int64:
            return {**tensor, "integers": values.tolist()}
        runs: list[list[int]] = []
        for row in values.reshape(-1, values.shape[-1]):
            start, tensor["step"], mean = self.rows[row.tobytes()]
            if mean:
                tensor["mean"] = mean
            if runs and sum(runs[-1]) == start:
                runs[-1][1] += len(row)
            else:
                runs.append([start, len(row)])
        return {**tensor, "runs": runs}

    def describe_all(self, tensors: dict[str, Any]) -> list[Json]:
        return [self.describe(name, tensor.numpy()) for name, tensor in tensors.items()]


def convert(folder: Path, architecture: str, weights: Weights) -> Json:
    """What llama.cpp's converter makes of a folder, which has no tokenizer."""
    import gguf
    from conversion import get_model_class

    # The converter takes Idefics3's decoder for a Llama.
    converter = get_model_class("VLlama3ForCausalLM" if "Idefics" in architecture else architecture)
    converter.set_vocab = lambda _: None
    # The converter has no names for a dense layer in Qwen's mixtures, so lend it the usual ones.
    if "Qwen" in architecture and "Moe" in architecture:
        kind = gguf.MODEL_TENSOR
        gguf.MODEL_TENSORS[converter.model_arch] += [kind.FFN_GATE, kind.FFN_UP, kind.FFN_DOWN]
    converter(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf").write()
    file = gguf.GGUFReader(folder / "model.gguf")
    kept = (field for field in file.fields.values() if not field.name.startswith("GGUF."))
    metadata = {field.name: field.contents() for field in kept}
    return {
        "metadata": {**metadata, "general.name": architecture},
        "tensors": [weights.describe(tensor.name, tensor.data) for tensor in file.tensors],
    }


def spell_out_attention_factor(folder: Path, model: Any) -> None:
    """The converter drops YaRN's mscales, so give it the factor that transformers made of them."""
    config = json.loads((folder / "config.json").read_text())
    if "mscale" in config.get("rope_parameters", {}):
        config["rope_parameters"]["attention_factor"] = model.model.rotary_emb.attention_scaling
        (folder / "config.json").write_text(json.dumps(config))


def case(architecture: str, fields: Json, folder: Path) -> Json:
    model_class = getattr(transformers, architecture)
    model = model_class(model_class.config_class(**fields)).eval()
    weights = Weights(model)
    model.save_pretrained(folder)
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([IDS])).logits[0].double()
    logprobs = logits.log_softmax(-1)[range(len(IDS) - 1), IDS[1:]]
    config = json.loads((folder / "config.json").read_text())
    spell_out_attention_factor(folder, model)
    return {
        "config": config,
        "ids": IDS,
        "logits": [[length, logits[length - 1].round(decimals=3).tolist()] for length in LENGTHS],
        "logprobs": logprobs.round(decimals=3).tolist(),
        "held": weights.describe_all(model.state_dict()),
        "saved": weights.describe_all(load_file(folder / "model.safetensors")),
        "gguf": convert(folder, architecture, weights),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--llama-source", type=Path, required=True)
    source = parser.parse_args().llama_source
    sys.path[:0] = [str(source), str(source / "gguf-py")]

    cases = {}
    for name, (architecture, fields) in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            cases[name] = case(architecture, fields, Path(scratch) / "tiny")
    text = json.dumps(cases, separators=(",", ":"))
    for start in ('{"name"', '"config"', '"ids"', '"logits"', '"logprobs"', '"gguf"'):
        text = text.replace(start, "\n" + start)
    CASES.write_text(text + "\n")


if __name__ == "__main__":
    main()
