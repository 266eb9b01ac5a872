#!/usr/bin/env python3
"""Writes tests/cases/vocabularies.json: two tiny GGUF vocabularies, and llama.cpp's ids in them.

    tests/peers/vocabularies.py --llama-bin llama.cpp/build/bin

It needs gguf, sentencepiece and tokenizers. Both vocabularies are trained on the text itself, and
the byte-level one across the ends of words, so that each way to split the text gives other ids.
"""

import argparse
import io
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import sentencepiece
import tokenizers

Json = dict[str, Any]

CASES = Path(__file__).parent.parent / "cases" / "vocabularies.json"
TEXT = (
    "The lanes aren't idle, and THEY'RE reading 1234567 tokens in  12 steps.\n\n"
    "\tfn nextToken(a/b) {/\r\n         return x2;\n}   \n"
    "naïve Straße, 漢字 and Ελλάδα: $3.50!"
)
# Neither vocabulary has seen the last two characters.
TEXTS = [TEXT, f" <s>{TEXT[:30]}</s><think> {TEXT[30:60]} 🦀ж"]
SPLITTERS = ["gpt-2", "refact", "smollm", "llama-bpe", "smaug-bpe", "qwen2", "tekken"]
NORMAL, UNKNOWN, CONTROL, WHOLE, UNUSED, BYTE = range(1, 7)
ENDS: Json = {"bos_token_id": 1, "eos_token_id": 2}


def byte_level() -> Json:
    stage = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = stage
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=420, initial_alphabet=stage.alphabet(), max_token_length=4, show_progress=False
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # No merges lead to the last.
    normal = [*sorted(model["vocab"], key=model["vocab"].get), "Ġreading"]
    return {
        "model": "gpt2",
        "tokens": ["[PAD0]", "<s>", "</s>", *normal, "<think>"],
        "token_type": [UNUSED, CONTROL, CONTROL, *[NORMAL] * len(normal), WHOLE],
        "merges": [" ".join(merge) for merge in model["merges"]],
        **ENDS,
    }


def pieces() -> Json:
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.splitlines()),
        model_writer=trained,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        normalization_rule_name="identity",
        user_defined_symbols=["<think>"],
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    ids = range(model.vocab_size())
    # As in Llama's, runs of spaces all have one score.
    spaces = ["▁" * length for length in range(2, 7)]
    kinds = [
        UNKNOWN,
        CONTROL,
        CONTROL,
        WHOLE,
        *(BYTE if model.is_byte(x) else NORMAL for x in ids[4:]),
    ]
    return {
        "model": "llama",
        "tokens": [*map(model.id_to_piece, ids), *spaces],
        "token_type": kinds + [NORMAL] * len(spaces),
        "scores": [*map(model.get_score, ids), *[-1e9] * len(spaces)],
        **ENDS,
    }


def tokenize(program: Path, keys: Json) -> list[list[int]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vocabulary.gguf"
        writer = gguf.GGUFWriter(path, "llama")
        for key, value in keys.items():
            kind = gguf.GGUFValueType.get_type(value)
            kind = gguf.GGUFValueType.UINT32 if key in ENDS else kind
            writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        command = [str(program), "--model", str(path), "--ids", "--no-escape", "--stdin"]
        runs = (
            subprocess.run(command, input=text.encode(), capture_output=True, check=True)
            for text in TEXTS
        )
        return [json.loads(run.stdout) for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--llama-bin", type=Path, required=True)
    program = parser.parse_args().llama_bin / "llama-tokenize"

    variants: list[tuple[Json, list[Json]]] = [
        (byte_level(), [{"pre": name} for name in SPLITTERS]),
        (pieces(), [{}, {"add_space_prefix": False, "add_bos_token": False}]),
    ]
    vocabularies = [
        {
            "keys": keys,
            "cases": [{"keys": more, "ids": tokenize(program, keys | more)} for more in changes],
        }
        for keys, changes in variants
    ]
    text = json.dumps({"texts": TEXTS, "vocabularies": vocabularies}, separators=(",", ":"))
    CASES.write_text(text.replace('{"keys"', '\n{"keys"') + "\n")


if __name__ == "__main__":
    main()
