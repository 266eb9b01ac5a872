#!/usr/bin/env python3
"""Holds Laneway's ids to the ones that llama.cpp's source records for a real vocabulary.

    cargo build --release
    tests/peers/real_vocabulary.py llama.cpp/models/ggml-vocab-qwen35.gguf

It needs gguf. Such a file has only a tokenizer, so this puts a model of zeros beside it. The texts
are in the file's `.inp`, and their ids in its `.out`. The exit status is 1 if any differ. Texts
that are not in Unicode's composed form are left out, because for Qwen, Laneway composes them first
as transformers does, and llama.cpp does not.
"""

import argparse
import sys
import tempfile
import unicodedata
from pathlib import Path

import gguf
import numpy as np
from host import serving
from served import ask

WIDTH = 32


def write_model(vocabulary: Path, path: Path) -> None:
    fields, out = gguf.GGUFReader(vocabulary).fields, gguf.GGUFWriter(path, "llama")
    for name, field in fields.items():
        if name.startswith("tokenizer.ggml."):
            out.add_key_value(name, field.contents(), *field.types[:2])
    out.add_block_count(1)
    out.add_context_length(4096)
    out.add_embedding_length(WIDTH)
    out.add_feed_forward_length(WIDTH)
    out.add_head_count(1)
    shapes: dict[str, tuple[int, ...]] = {
        "token_embd": (len(fields["tokenizer.ggml.tokens"].data), WIDTH)
    }
    shapes |= {f"{it}_norm": (WIDTH,) for it in ("output", "blk.0.attn", "blk.0.ffn")}
    shapes |= {f"blk.0.attn_{it}": (WIDTH, WIDTH) for it in ("q", "k", "v", "output")}
    shapes |= {f"blk.0.ffn_{it}": (WIDTH, WIDTH) for it in ("gate", "up", "down")}
    for name, shape in shapes.items():
        out.add_tensor(f"{name}.weight", np.zeros(shape, np.float32))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("--laneway", type=Path, default=Path("target/release/laneway"))
    args = parser.parse_args()
    texts = Path(f"{args.vocabulary}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = Path(f"{args.vocabulary}.out").read_text().splitlines()
    every = zip(texts[:-1], lines, strict=True)
    cases = [(text, line) for text, line in every if unicodedata.is_normalized("NFC", text)]

    wrong = 0
    with tempfile.TemporaryDirectory() as scratch:
        write_model(args.vocabulary, model := Path(scratch) / "model.gguf")
        with serving([args.laneway, "serve", "--model", model, "--device", "cpu"]) as port:
            for text, line in cases:
                ids = ask(port, "/tokenize", {"prompt": text, "add_special_tokens": False})[
                    "tokens"
                ]
                if ids != [int(word) for word in line.split()]:
                    print(f"{text!r}: {ids}, and not {line}")
                    wrong += 1
    left_out = len(lines) - len(cases)
    print(f"{len(cases) - wrong} of {len(cases)} texts have llama.cpp's ids; {left_out} left out")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
