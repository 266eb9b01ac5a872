"""Makes tiny hybrid models with transformers, and GGUF files of them with llama.cpp's converter."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

Json = dict[str, Any]

MARKERS = ["<|endoftext|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
WORDS = ["ANT", "BEE", "COW", "DOG", "EEL", "FOX", "GNU", "HEN"]
WORDS += ["IBIS", "JAY", "KOI", "LYNX", "MOLE", "NEWT", "OWL", "PIG"]
"""Each of these is one token."""

FIRST_MARKER, VOCABULARY = 257, 288
TEMPLATE = (
    "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}"
    "{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}{% endfor %}"
    "{% endif %}{% endfor %}"
)
CLASSES = {
    "qwen35": "Qwen3_5ForConditionalGeneration",
    "qwen35moe": "Qwen3_5MoeForConditionalGeneration",
    "qwen3next": "Qwen3NextForCausalLM",
    "qwen4exp": "Qwen4ExpForConditionalGeneration",
}
"""transformers' class for each of llama.cpp's architectures."""

LAYOUTS = {
    "qwen35": ["newest", "oldest", "fused"],
    "qwen35moe": ["newest", "fused"],
    "qwen3next": ["newest", "oldest"],
    "qwen4exp": ["newest", "oldest"],
}
"""The ways in which each has been converted. `convert` says what they are."""


def use_llama(source: Path) -> None:
    """Makes llama.cpp's converter and its `gguf` package importable."""
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def fields(architecture: str, width: int, layers: int) -> Json:
    """A decoder's config, in which every second layer has attention."""
    rope: Json = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.25}
    text: Json = {
        "vocab_size": VOCABULARY,
        "eos_token_id": FIRST_MARKER,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "layer_types": [["linear_attention", "full_attention"][it % 2] for it in range(layers)],
        "max_position_embeddings": 1024,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "rope_parameters": rope,
    }
    if architecture != "qwen3next":
        rope |= {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
    if architecture == "qwen35":
        return text | {"intermediate_size": width, "tie_word_embeddings": True}
    text |= {"num_experts": 4, "num_experts_per_tok": 3, "norm_topk_prob": True}
    text |= {"moe_intermediate_size": 96, "shared_expert_intermediate_size": 64}
    if architecture == "qwen4exp":
        text |= {"hc_count": 4, "hc_lowrank": 32, "output_gate_type": "sigmoid"}
        text |= {"indexer_n_heads": 8, "indexer_kv_heads": 1, "indexer_head_dim": 32}
        text |= {"indexer_budget": 64, "indexer_compress_ratio": 4}
        text |= {"ple_layer_ids": [3], "heads_per_ngram": 1 if width < 128 else 2}
        # The seed is not the default, so the hash's multipliers have to come from the file.
        text |= {"ngram_vocab_size_base": 300, "split_ngram_parts": 2, "seed": 7}
    return text


def build(architecture: str, text: Json) -> Any:
    """A model with this decoder, and with an encoder if its class has one."""
    kind = getattr(transformers, CLASSES[architecture])
    if architecture == "qwen3next":
        return kind(kind.config_class(**text)).eval()
    encoder = {"depth": 2, "hidden_size": 64, "intermediate_size": 96, "num_heads": 2}
    encoder |= {"num_position_embeddings": 36, "out_hidden_size": text["hidden_size"]}
    roles = ["vision_start", "vision_end", "image", "video"]
    ids = {f"{role}_token_id": FIRST_MARKER + 1 + at for at, role in enumerate(roles)}
    tied = text.get("tie_word_embeddings", False)
    config = kind.config_class(
        text_config=text, vision_config=encoder, tie_word_embeddings=tied, **ids
    )
    return kind(config).eval()


def randomise(model: Any) -> None:
    """Draws weights that bf16 holds exactly, with which every block moves the logits."""
    torch.manual_seed(0)
    for name, tensor in model.named_parameters():
        values = torch.randn(tensor.shape)
        if name.endswith("A_log"):
            # The slowest heads remember for hundreds of tokens.
            values = torch.linspace(-6, 0, len(tensor))[torch.randperm(len(tensor))]
        elif tensor.ndim == 1:
            # The other gains are stored less 1.
            is_plain = name.endswith("weight") and ("visual" in name or "linear_attn" in name)
            values = 0.25 * values + is_plain
        elif "ngram_embedding" not in name:
            values /= (tensor[0].numel() if "patch_embed" in name else tensor.shape[-1]) ** 0.5
        tensor.data.copy_(values.bfloat16())


def _drafting_layer(tensors: Json, architecture: str, width: int) -> Iterator[tuple[str, Any]]:
    """The layer for multi-token prediction, which published models have and transformers drops."""
    for name, tensor in tensors.items():
        for own, copy in (
            (".layers.1.", "layers.0."),
            (".hyper_connection_mixer.", "hyper_connection_mixer."),
        ):
            if own in name:
                yield copy + name.partition(own)[2], tensor.clone()
    shapes: dict[str, tuple[int, ...]] = {"pre_fc_norm_embedding": (width,)}
    if architecture == "qwen4exp":
        shapes |= {"fc_embedding": (width, width), "fc_hidden": (width, width)}
        shapes |= {"pre_fc_norm_hidden": (4 * width,)}
    else:
        shapes |= {"fc": (width, 2 * width), "pre_fc_norm_hidden": (width,), "norm": (width,)}
    yield from ((f"{name}.weight", torch.ones(shape)) for name, shape in shapes.items())


def save(model: Any, architecture: str, folder: Path) -> None:
    """Saves a model as the published ones are laid out, with a tokenizer of single bytes."""
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    text["layer_types"] = [it.replace("indexed", "full") for it in text["layer_types"]]
    text["full_attention_interval"] = 2
    (folder / "config.json").write_text(json.dumps(config))
    tensors = load_file(folder / "model.safetensors")
    drafting = _drafting_layer(tensors, architecture, text["hidden_size"])
    tensors |= {f"mtp.{name}": tensor for name, tensor in drafting}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})

    stage = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary = {token: at for at, token in enumerate([*sorted(stage.alphabet()), "~~"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("~", "~")]))
    tokenizer.pre_tokenizer, tokenizer.decoder = stage, tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.add_tokens([tokenizers.AddedToken(word, normalized=False) for word in WORDS])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "Qwen2Tokenizer", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    processor = {
        "image_processor_type": "Qwen2VLImageProcessorFast",
        "size": {"shortest_edge": 1 << 16, "longest_edge": 1 << 24},
        "patch_size": 16,
        "merge_size": 2,
        "temporal_patch_size": 2,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    if "vision_config" in config:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))


def convert(folder: Path, architecture: str, file: Path, layout: str = "newest") -> Path:
    """Runs llama.cpp's converter, for a file in F32 with one of these layouts:

    newest: as the converter writes it by default.
    fused: with its options --fuse-qkv and --fuse-gate-up-exps.
    oldest: with the converter's later additions undone, as in the first published files.
    mmproj: the encoder's file.
    """
    import gguf
    from conversion import get_model_class

    kind = get_model_class(CLASSES[architecture], mmproj=layout == "mmproj")
    # The converter knows a pre-tokenizer by the ids of a text, so it can't know a tiny vocabulary.
    changes: Json = {"get_vocab_base_pre": lambda *_: "qwen35"}
    if layout == "oldest":
        changes |= {"no_mtp": True, "_SHARED_INPUT_MERGES": ()}
    if layout == "oldest" and architecture == "qwen3next":
        changes["modify_tensors"] = lambda self, data, name, layer: (
            [(f"blk.{layer}.ssm_in.weight", data)]
            if "in_proj_qkvz" in name
            else kind.modify_tensors(self, data, name, layer)
        )
    options = {"fuse_qkv": True, "fuse_gate_up_exps": True} if layout == "fused" else {}
    converter = type(kind.__name__, (kind,), changes | {"model_arch": kind.model_arch})
    # The converter would read the config through transformers, which renames `qwen4_exp`'s layers
    # with attention. It would then not know them, and would write that they have no indexer.
    config = json.loads((folder / "config.json").read_text())
    with ExitStack() as stack:
        if layout == "oldest":
            stack.enter_context(mock.patch.object(gguf.GGUFWriter, "add_recurrent_layers"))
        converter(folder, gguf.LlamaFileType.ALL_F32, file, hparams=config, **options).write()
    return file
