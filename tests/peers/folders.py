#!/usr/bin/env python3
"""Writes tests/cases/folders.json: tiny tokenizer folders, and what transformers makes of each.

    tests/peers/folders.py

It needs transformers and jinja2, but not torch. Each folder is one of three `tokenizer.json` files,
with other files that declare more about its tokens.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import transformers

Json = dict[str, Any]

CASES = Path(__file__).parent.parent / "cases" / "folders.json"
TEXTS = ["a b</s>a <s> b", " a <|x|> b<|y|>a<|new|> <|last|>b", "a\u0332 a\u0300"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|x|>{{ m.content }}{{ eos_token }}{% endfor %}"
    "{{ turn_token }} b"
)
CHAT = [{"role": "user", "content": "a b"}]
CONFIG, NAMES, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"


def entry(content: str, **settings: bool) -> Json:
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"content": content, **plain, "special": True, **settings}


def description(space: str, **stages: Json | None) -> Json:
    """`<|x|>` and `<|y|>` are in the vocabulary, but are not among its added tokens."""
    marks = ["<unk>", "<s>", "</s>"]
    tokens = [*marks, "<|x|>", "<|y|>", space, *"<|>/abelnstwxy", f"{space}a", f"{space}b"]
    return {
        "added_tokens": [{"id": at, **entry(mark)} for at, mark in enumerate(marks)],
        "model": {
            "type": "BPE",
            "vocab": {token: at for at, token in enumerate(tokens)},
            "merges": [[space, "a"], [space, "b"]],
        },
        **stages,
    }


def tokenizers() -> Json:
    stage = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    spaces = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    # The bytes of a mark that joins no letter, of one that does, and of the letter that it makes.
    marks = description("Ġ", pre_tokenizer=stage, decoder=stage)
    for token in ["<|endoftext|>", *"Ì²ĢÃł", "aÌ"]:
        marks["model"]["vocab"][token] = len(marks["model"]["vocab"])
    marks["model"]["merges"].append(["a", "Ì"])
    return {
        "bytes": description("Ġ", pre_tokenizer=stage, decoder=stage),
        "marks": marks,
        # As Llama 2's was published.
        "pieces": description(
            "▁",
            normalizer={"type": "Sequence", "normalizers": spaces},
            decoder={"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            post_processor={
                "type": "TemplateProcessing",
                "single": [start, first],
                "pair": [start, first, second],
                "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
            },
        ),
    }


def folders() -> list[tuple[str, Json]]:
    plain = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    llama = {"tokenizer_class": "LlamaTokenizer"}
    gpt2 = {**plain, "tokenizer_class": "GPT2Tokenizer", "bos_token": None, "unk_token": "<unk>"}
    listed = {
        "3": entry("<|x|>", rstrip=True),
        "4": entry("<|y|>", special=False),
        "100": entry("<|last|>", lstrip=True),
        "22": entry("<|new|>"),
    }
    older = {"eos_token": "<|y|>", "additional_special_tokens": ["<|x|>"]}
    byte_level: list[Json] = [
        {CONFIG: plain},
        {CONFIG: plain | {"added_tokens_decoder": listed}},
        {CONFIG: plain | {"additional_special_tokens": ["<|x|>", "<|new|>"]}},
        {CONFIG: plain | {"additional_special_tokens": ["<|x|>"], "extra_special_tokens": {}}},
        {CONFIG: plain | {"extra_special_tokens": ["<|y|>"]}},
        {CONFIG: plain | {"extra_special_tokens": {"turn_token": "<|y|>"}}},
        {CONFIG: plain | {"turn_token": "<|x|>", "pad_token": "<|last|>", "bos_token": "<|new|>"}},
        {CONFIG: plain | {"eos_token": {"__type": "AddedToken", **entry("<|x|>", lstrip=True)}}},
        {CONFIG: plain, NAMES: older},
        {CONFIG: plain | {"added_tokens_decoder": {}}, NAMES: older, ADDED: {"<|new|>": 22}},
        {CONFIG: plain | {"pad_token": "<|last|>"}, ADDED: {"<|last|>": 23, "<|new|>": 22}},
        {CONFIG: plain | {"bos_token": "<s>", "add_bos_token": True, "add_eos_token": True}},
        {CONFIG: plain | {"add_prefix_space": True}},
        {CONFIG: plain | {"split_special_tokens": True}},
        {CONFIG: gpt2 | {"add_prefix_space": True}},
        {CONFIG: llama | {"legacy": False}},
    ]
    pieces: list[Json] = [
        {CONFIG: plain | {"legacy": False}},
        {CONFIG: llama},
        {CONFIG: llama | {"legacy": False}},
        {CONFIG: llama | {"legacy": True}},
        {CONFIG: {"tokenizer_class": "LlamaTokenizerFast", "add_prefix_space": False}},
        {CONFIG: llama | {"add_bos_token": False, "add_eos_token": True}},
        {CONFIG: llama | {"legacy": True, "additional_special_tokens": ["<|x|>"]}},
        *(
            {CONFIG: plain | llama | {"legacy": False}, "config.json": {"model_type": name}}
            for name in ("mixtral", "mistral", "granitemoeshared")
        ),
        {"config.json": {"model_type": "llama", **llama}},
        {"config.json": {"model_type": "llama"}},
    ]
    hybrids = ["qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen3_5_text", "qwen4_exp"]
    qwen = {"tokenizer_class": "Qwen3_5Tokenizer"}
    marks: list[Json] = [
        {CONFIG: qwen},
        {CONFIG: qwen | {"add_prefix_space": True}},
        *(
            {CONFIG: plain, "config.json": {"model_type": it}}
            for it in [*hybrids, "qwen4_exp_text"]
        ),
        *({"config.json": {"model_type": it}} for it in hybrids),
    ]
    groups = {"bytes": byte_level, "pieces": pieces, "marks": marks}
    return [(base, files) for base, group in groups.items() for files in group]


def read(files: Json) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in files.items():
            (Path(folder) / name).write_text(json.dumps(contents))
        (Path(folder) / "chat_template.jinja").write_text(TEMPLATE)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    added = tokenizer.added_tokens_decoder
    return {
        "ids": [tokenizer.encode(text) for text in TEXTS],
        "bare": tokenizer.encode(TEXTS[0], add_special_tokens=False),
        "chat": tokenizer.apply_chat_template(CHAT, return_dict=False),
        "special": sorted(at for at, token in added.items() if token.special),
        "end": tokenizer.eos_token_id,
    }


def main() -> None:
    bases = tokenizers()
    cases = []
    for base, own in folders():
        files = {"config.json": {"model_type": "llama"}, **own}
        cases.append({"base": base, "files": files} | read(files | {"tokenizer.json": bases[base]}))
    recorded = {
        "transformers": transformers.__version__,
        "texts": TEXTS,
        "template": TEMPLATE,
        "chat": CHAT,
        "tokenizers": bases,
        "cases": cases,
    }
    text = json.dumps(recorded, separators=(",", ":"), ensure_ascii=False)
    CASES.write_text(text.replace('{"base"', '\n{"base"') + "\n")


if __name__ == "__main__":
    main()
