"""Writes GGUF files of real models' shapes with random weights, for timing only.

    python3 tests/gpu/random_gguf.py Qwen3.5-35B-A3B model.gguf --layers 4 --type Q4_K

It needs only numpy. Laneway and llama.cpp both load the files, so the two can be compared where no
trained weights can be had. Routing is skewed by Zipf's law, and follows each row's token. An n-gram
table has its real size but is a hole in a sparse file: it takes no room, and reads as zeros.
"""

import argparse
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gguf_writer import Blocks, Hole, Metadata, Numbers, Tensor, Wide, write

HEAD, KV_HEADS, ROTARY = 256, 2, 64
DELTA_HEAD, DELTA_KEYS, TAPS = 128, 16, 4
STREAMS, RANK = 4, 320
INDEX_HEADS, INDEX_HEAD = 4, 128
NGRAM_LAYER, NGRAM_HEADS, NGRAM_ROWS = 1, 16, 20_000_000

STEADY = 16.0
"""All embeddings share a part of this length in their first block. The routers use it as a bias."""

MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKERS += ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}"
    "{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


@dataclass(frozen=True)
class Shape:
    """The sizes in which the models differ."""

    architecture: str
    layers: int
    width: int
    heads: int
    delta_values: int
    experts: int
    per_row: int
    inner: int
    vocabulary: int = 248_320
    head: int = HEAD
    kv_heads: int = KV_HEADS

    @property
    def is_hybrid(self) -> bool:
        """Whether it has delta nets, and with them gated attention and a shared expert."""
        return self.delta_values > 0

    @property
    def has_streams(self) -> bool:
        """Whether it has residual streams, and with them an indexer and an n-gram table."""
        return self.architecture == "qwen4exp"


SHAPES = {
    "Qwen3-30B-A3B": Shape("qwen3moe", 48, 2048, 32, 0, 128, 8, 768, 151_936, 128, 4),
    "Qwen3.5-35B-A3B": Shape("qwen35moe", 40, 2048, 16, 32, 256, 8, 512),
    "Qwen3.8-Flash-Next": Shape("qwen4exp", 48, 2560, 24, 48, 512, 10, 640),
}

FALLBACKS = {"IQ3_S": "IQ4_NL", "Q4_K": "Q5_0", "Q8_0": "Q8_0", "BF16": "BF16"}
"""The types on offer, each with what llama-quantize uses where rows are no multiple of 256."""


def _ones(name: str, size: int) -> Tensor:
    return Numbers(f"{name}.weight", np.ones(size, np.float32))


def _is_recurrent(layer: int) -> bool:
    return layer % 4 != 3


class Model:
    """Lists a model's keys and tensors, as llama.cpp's converter and llama-quantize leave them."""

    def __init__(self, shape: Shape, kind: str) -> None:
        self._shape, self._kind, self._random = shape, kind, np.random.default_rng(0)

    def write(self, path: Path, shards: int = 1) -> Path:
        """Writes the model, and returns the path of its first shard."""
        layers = [self.layer(index) for index in range(self._shape.layers)]
        return write(path, self._keys() | self._tokenizer(), [self._ends(), *layers], shards)

    def layer(self, index: int) -> list[Tensor]:
        """One layer's tensors."""
        is_hybrid = self._shape.is_hybrid
        mixer = self._delta_net() if is_hybrid and _is_recurrent(index) else self._attention()
        tensors = mixer + self._experts()
        if not self._shape.has_streams:
            norms = ("attn_norm", "post_attention_norm" if is_hybrid else "ffn_norm")
            tensors += [_ones(it, self._shape.width) for it in norms]
        else:
            for block in ("hc_attn", "hc_ffn"):
                tensors += self._mixing(block, "down_inject", RANK + STREAMS)
            tensors += self._ngrams() if index == NGRAM_LAYER else []
        return [replace(tensor, name=f"blk.{index}.{tensor.name}") for tensor in tensors]

    def _matrix(self, name: str, *shape: int, gain: float = 1, kind: str = "") -> Tensor:
        kind = (kind or self._kind) if shape[-1] % 256 == 0 else FALLBACKS[self._kind]
        return Blocks(f"{name}.weight", shape, kind, gain / math.sqrt(shape[-1]))

    def _normal(self, name: str, *shape: int) -> Numbers:
        return Numbers(name, self._random.standard_normal(shape, np.float32) / shape[-1] ** 0.5)

    def _ends(self) -> list[Tensor]:
        width, vocabulary = self._shape.width, self._shape.vocabulary
        head = "Q6_K" if self._kind in ("IQ3_S", "Q4_K") else ""
        tensors = [
            Blocks("token_embd.weight", (vocabulary, width), "Q8_0", 1, first=STEADY / 32**0.5),
            self._matrix("output", vocabulary, width, kind=head),
        ]
        if not self._shape.has_streams:
            return [*tensors, _ones("output_norm", width)]
        table = (sum(self._ngram_sizes()), width // NGRAM_HEADS)
        hole = Hole("per_layer_token_embd.weight", table, FALLBACKS[self._kind])
        return [*tensors, *self._mixing("output_hc", "down", RANK), hole]

    def _mixing(self, block: str, down: str, rows: int) -> list[Tensor]:
        wide = STREAMS * self._shape.width
        return [
            _ones(f"{block}_norm", wide),
            self._matrix(f"{block}_{down}", rows, wide),
            self._matrix(f"{block}_up", wide, RANK),
        ]

    def _delta_net(self) -> list[Tensor]:
        width, heads = self._shape.width, self._shape.delta_values
        values = heads * DELTA_HEAD
        channels = 2 * DELTA_KEYS * DELTA_HEAD + values
        inputs = {"attn_qkv": channels, "attn_gate": values, "ssm_beta": heads, "ssm_alpha": heads}
        if self._shape.has_streams:
            inputs = {"attn_qkv_gate": channels + values, "ssm_beta_alpha": 2 * heads}
        return [
            *(self._matrix(name, rows, width) for name, rows in inputs.items()),
            self._normal("ssm_conv1d.weight", channels, TAPS),
            Numbers("ssm_a", -np.geomspace(0.002, 1, heads, dtype=np.float32)),
            Numbers("ssm_dt.bias", np.zeros(heads, np.float32)),
            _ones("ssm_norm", DELTA_HEAD),
            self._matrix("ssm_out", width, values, gain=0.1),
        ]

    def _attention(self) -> list[Tensor]:
        width, head = self._shape.width, self._shape.head
        queries, keys = self._shape.heads * head, self._shape.kv_heads * head
        values = "Q4_K" if self._kind == "IQ3_S" else ""
        tensors = [
            self._matrix("attn_q", (2 if self._shape.is_hybrid else 1) * queries, width),
            self._matrix("attn_k", keys, width),
            self._matrix("attn_v", keys, width, kind=values),
            *(_ones(f"attn_{it}_norm", head) for it in "qk"),
            self._matrix("attn_output", width, queries, gain=0.1),
        ]
        if self._shape.has_streams:
            for it, rows in (("q", INDEX_HEADS * INDEX_HEAD), ("k", INDEX_HEAD)):
                tensors.append(self._matrix(f"indexer.{it}_proj", rows, width, kind="BF16"))
                tensors.append(_ones(f"indexer.{it}_norm", INDEX_HEAD))
        return tensors

    def _experts(self) -> list[Tensor]:
        width, inner, experts = self._shape.width, self._shape.inner, self._shape.experts
        router = self._normal("ffn_gate_inp.weight", experts, width)
        bias = -0.6 * np.log(self._random.permutation(experts) + 1)
        router.values[:, :32] = bias[:, None] / STEADY / 32**0.5
        tensors: list[Tensor] = [router]
        kinds: dict[str, tuple[int, ...]] = {"exps": (experts,)}
        if self._shape.is_hybrid:
            tensors.append(self._normal("ffn_gate_inp_shexp.weight", width))
            kinds["shexp"] = ()
        for suffix, count in kinds.items():
            tensors += [
                self._matrix(f"ffn_gate_{suffix}", *count, inner, width),
                self._matrix(f"ffn_up_{suffix}", *count, inner, width),
                self._matrix(f"ffn_down_{suffix}", *count, width, inner, gain=0.2),
            ]
        return tensors

    def _ngrams(self) -> list[Tensor]:
        width, wide = self._shape.width, STREAMS * self._shape.width
        return [
            self._matrix("ple_key", wide, width),
            self._matrix("ple_value", width, width, gain=0.1),
            *(_ones(f"ple_norm_{it}", wide) for it in ("key", "query", "conv")),
            self._normal("ple_conv1d.weight", wide, TAPS),
        ]

    def _ngram_sizes(self) -> list[int]:
        return [NGRAM_ROWS + 2 * head + 1 for head in range(NGRAM_HEADS)]

    def _id(self, marker: str) -> int:
        return self._shape.vocabulary - len(MARKERS) + MARKERS.index(marker)

    def _keys(self) -> Metadata:
        shape = self._shape
        keys: Metadata = {
            "block_count": shape.layers,
            "context_length": 262_144,
            "embedding_length": shape.width,
            "attention.head_count": shape.heads,
            "attention.head_count_kv": shape.kv_heads,
            "attention.key_length": shape.head,
            "attention.value_length": shape.head,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 1e7,
            "expert_count": shape.experts,
            "expert_used_count": shape.per_row,
            "expert_feed_forward_length": shape.inner,
        }
        if shape.is_hybrid:
            keys |= {
                "rope.dimension_count": ROTARY,
                "rope.dimension_sections": [11, 11, 10, 0],
                "expert_shared_feed_forward_length": shape.inner,
                "full_attention_interval": 4,
                "ssm.conv_kernel": TAPS,
                "ssm.state_size": DELTA_HEAD,
                "ssm.group_count": DELTA_KEYS,
                "ssm.time_step_rank": shape.delta_values,
                "ssm.inner_size": shape.delta_values * DELTA_HEAD,
            }
        else:
            keys["feed_forward_length"] = shape.per_row * shape.inner
        if shape.has_streams:
            sizes, layers = self._ngram_sizes(), range(shape.layers)
            keys |= {
                "hyper_connection.count": STREAMS,
                "hyper_connection.low_rank": RANK,
                "attention.indexer.head_count": INDEX_HEADS,
                "attention.indexer.key_length": INDEX_HEAD,
                "attention.indexer.top_k": 2048,
                "attention.compress_ratios": [0 if _is_recurrent(it) else 4 for it in layers],
                "embedding_length_per_layer_input": shape.width // NGRAM_HEADS,
                "ple.layers": [NGRAM_LAYER],
                "ple.ngram_size": 3,
                "ple.heads_per_ngram": NGRAM_HEADS // 2,
                "ple.conv_kernel": TAPS,
                "ple.eos_token_id": self._id("<|endoftext|>"),
                "ple.image_token_id": self._id("<|image_pad|>"),
                "ple.layer_multipliers": [
                    Wide(it | 1) for it in self._random.integers(1 << 44, size=3)
                ],
                "ple.head_offsets": [Wide(sum(sizes[:head])) for head in range(NGRAM_HEADS)],
                "ple.head_vocab_sizes": [Wide(size) for size in sizes],
            }
        named = {f"{shape.architecture}.{key}": value for key, value in keys.items()}
        return {"general.architecture": shape.architecture, **named}

    def _tokenizer(self) -> Metadata:
        """A token for each byte, one merge, made-up words to fill the vocabulary, and the markers."""
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        letters = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
        plain = self._shape.vocabulary - len(MARKERS)
        words = (f"w{index}" for index in range(plain - 257))
        return {
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "qwen35",
            "tokenizer.ggml.tokens": [*letters, "ab", *words, *MARKERS],
            "tokenizer.ggml.token_type": [1] * plain + [3] * len(MARKERS),
            "tokenizer.ggml.merges": ["a b"],
            "tokenizer.ggml.eos_token_id": self._id("<|im_end|>"),
            "tokenizer.chat_template": TEMPLATE,
        }


def write_projector(path: Path, text_width: int, layers: int = 27) -> None:
    """Writes an mmproj file of the family's vision encoder, in bf16."""
    width, inner, patch, side = 1152, 4304, 16, 48
    random = np.random.default_rng(0)

    def normal(name: str, deviation: float, *shape: int) -> Tensor:
        return Numbers(name, deviation * random.standard_normal(shape, np.float32))

    def linear(name: str, rows: int, columns: int, gain: float = 1) -> list[Tensor]:
        matrix = Blocks(f"{name}.weight", (rows, columns), "BF16", gain / math.sqrt(columns))
        return [matrix, normal(f"{name}.bias", 0.02, rows)]

    def norm(name: str) -> list[Tensor]:
        return [_ones(name, width), normal(f"{name}.bias", 0.02, width)]

    tensors = [
        *(
            normal(f"v.patch_embd.{it}", 0.03, width, 3, patch, patch)
            for it in ("weight", "weight.1")
        ),
        normal("v.patch_embd.bias", 0.02, width),
        normal("v.position_embd.weight", 1, side * side, width),
        *norm("v.post_ln"),
        *linear("mm.0", 4 * width, 4 * width),
        *linear("mm.2", text_width, 4 * width),
    ]
    for layer in (f"v.blk.{index}" for index in range(layers)):
        tensors += norm(f"{layer}.ln1") + linear(f"{layer}.attn_qkv", 3 * width, width)
        tensors += linear(f"{layer}.attn_out", width, width, 0.3)
        tensors += norm(f"{layer}.ln2") + linear(f"{layer}.ffn_up", inner, width)
        tensors += linear(f"{layer}.ffn_down", width, inner, 0.3)
    keys: Metadata = {
        "general.architecture": "clip",
        "general.type": "mmproj",
        "clip.has_vision_encoder": True,
        "clip.projector_type": "qwen3vl_merger",
        "clip.use_gelu": True,
        "clip.vision.projection_dim": text_width,
        "clip.vision.image_size": side * patch,
        "clip.vision.patch_size": patch,
        "clip.vision.embedding_length": width,
        "clip.vision.feed_forward_length": inner,
        "clip.vision.block_count": layers,
        "clip.vision.attention.head_count": 16,
        "clip.vision.attention.layer_norm_epsilon": 1e-6,
        "clip.vision.spatial_merge_size": 2,
        "clip.vision.image_mean": [0.5] * 3,
        "clip.vision.image_std": [0.5] * 3,
        "clip.vision.is_deepstack_layers": [False] * layers,
    }
    write(path, keys, [tensors])


def main() -> None:
    """Writes one model."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("file", type=Path)
    parser.add_argument("--type", choices=FALLBACKS, default="Q4_K")
    parser.add_argument("--mmproj", type=Path, help="also write the vision encoder, to this file")
    parser.add_argument("--shards", type=int, default=1, help="files, which are written at once")
    sizes = ("layers", "experts", "vocabulary")
    for size in sizes:
        parser.add_argument(f"--{size}", type=int, help="default: as in the real model")
    options = parser.parse_args()
    changes = {size: getattr(options, size) for size in sizes if getattr(options, size)}
    shape = replace(SHAPES[options.shape], **changes)
    Model(shape, options.type).write(options.file, options.shards)
    if options.mmproj:
        write_projector(options.mmproj, shape.width)


if __name__ == "__main__":
    main()
