#!/usr/bin/env python3
"""Writes tests/cases/vocabularies.json: two tiny GGUF vocabularies, and llama.cpp's ids in them.

    tests/peers/vocabularies.py --llama-bin llama.cpp/build/bin

It needs gguf, sentencepiece and tokenizers. Both vocabularies are trained on the text itself, and
the byte-level one across the ends of words, so that each way to split the text gives other ids.
"""

import argparse
import io
import json
import re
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
    "naïve Straße, 漢字 and Ελλάδα: $3.50! नमस्ते, नमस्ते"
)
# Neither vocabulary has seen the last two characters.
TEXTS = [TEXT, f" <s>{TEXT[:30]}</s><think> {TEXT[30:60]} 🦀ж"]
SPLITTERS = ["gpt-2", "refact", "smollm", "llama-bpe", "smaug-bpe", "qwen2", "qwen35", "tekken"]
NORMAL, UNKNOWN, CONTROL, WHOLE, UNUSED, BYTE = range(1, 7)
ENDS: Json = {"bos_token_id": 1, "eos_token_id": 2}

# Tokens that llama.cpp knows by their spellings, whatever type a file gives them.
MARKERS = ["<|im_end|>", "<end_of_turn>", "<|end|>", "<|fim_prefix|>", "<|fim_pad|>", "<reponame>"]
MARKED_TEXT = "The " + " lanes".join(MARKERS)


def byte_level() -> Json:
    stage = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = stage
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=420, initial_alphabet=stage.alphabet(), max_token_length=4, show_progress=False
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # No merges lead to the last token.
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
    every = range(model.vocab_size())
    # As in Llama's vocabulary, runs of spaces all have one score.
    spaces = ["▁" * length for length in range(2, 7)]
    kinds = [
        UNKNOWN,
        CONTROL,
        CONTROL,
        WHOLE,
        *(BYTE if model.is_byte(x) else NORMAL for x in every[4:]),
    ]
    return {
        "model": "llama",
        "tokens": [*map(model.id_to_piece, every), *spaces],
        "token_type": kinds + [NORMAL] * len(spaces),
        "scores": [*map(model.get_score, every), *[-1e9] * len(spaces)],
        **ENDS,
    }


def marked(markers: list[str], kind: int) -> Json:
    """A small SentencePiece vocabulary that ends with `markers`, and has no ids in its keys."""
    letters = ["▁", *sorted(set(MARKED_TEXT) - {" "}), "<0x0A>"]
    tokens = ["<unk>", "<start>", "<stop>", *letters, *markers]
    return {
        "model": "llama",
        "tokens": tokens,
        "token_type": [UNKNOWN, CONTROL, CONTROL]
        + [NORMAL] * (len(letters) - 1)
        + [BYTE]
        + [kind] * len(markers),
        "scores": [0.0] * len(tokens),
    }


def roles(program: Path) -> list[Json]:
    """The ids of a text, and the tokens that end an answer, as keys and spellings decide them."""
    plain = marked(MARKERS, NORMAL)
    files = [
        plain,
        marked(MARKERS, WHOLE),
        marked([*MARKERS, "<|call|>", "<|return|>"], CONTROL),
        plain | {"add_eos_token": True},
        plain | {"bos_token_id": 2, "eos_token_id": 1, "add_eos_token": True},
        plain | {"bos_token_id": 1000, "eos_token_id": 1000, "add_bos_token": True},
        plain | {"eot_token_id": 4, "eom_token_id": 5, "fim_pad_token_id": 6},
        plain | {"fim_pre_token_id": 4, "fim_rep_token_id": 5, "fim_sep_token_id": 6},
    ]
    cases = []
    for keys in files:
        [run] = tokenize(program, keys, [MARKED_TEXT])
        ends = sorted({*map(int, re.findall(rb"EOG token += (\d+)", run.stderr))})
        cases.append({"keys": keys, "ids": json.loads(run.stdout), "ends": ends})
    return cases


def ids(program: Path, keys: Json) -> list[list[int]]:
    return [json.loads(run.stdout) for run in tokenize(program, keys, TEXTS)]


def tokenize(
    program: Path, keys: Json, texts: list[str]
) -> list[subprocess.CompletedProcess[bytes]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vocabulary.gguf"
        writer = gguf.GGUFWriter(path, "llama")
        for key, value in keys.items():
            kind = gguf.GGUFValueType.get_type(value)
            kind = gguf.GGUFValueType.UINT32 if key.endswith("_id") else kind
            writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        command = [str(program), "--model", str(path), "--ids", "--no-escape", "--stdin", "-v"]
        return [
            subprocess.run(command, input=text.encode(), capture_output=True, check=True)
            for text in texts
        ]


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
            "cases": [{"keys": more, "ids": ids(program, keys | more)} for more in changes],
        }
        for keys, changes in variants
    ]
    recorded = {
        "texts": TEXTS,
        "vocabularies": vocabularies,
        "marked_text": MARKED_TEXT,
        "roles": roles(program),
    }
    text = json.dumps(recorded, separators=(",", ":"))
    CASES.write_text(text.replace('{"keys"', '\n{"keys"') + "\n")


if __name__ == "__main__":
    main()
