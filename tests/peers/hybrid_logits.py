#!/usr/bin/env python3
"""Compares Laneway with llama.cpp on GGUF files of tiny random hybrid models.

    cargo build --release
    tests/peers/hybrid_logits.py --llama-source llama.cpp --llama-bin llama.cpp/build/bin

It needs torch, transformers and pillow, and llama-server and llama-quantize. The exit status is 1 if
any check fails.

The truth is llama.cpp's result on a file in F32, where it rounds nothing. An error is the root mean
square of the differences in log-probability, over Laneway's 64 likeliest tokens at each of several
positions. Laneway's error may be twice a yardstick's. For a file in F32 the yardstick is
transformers in bf16. For a quantised file it is the larger of that and llama.cpp's own error, and
the truth comes from the same file widened to F32.
"""

import argparse
import base64
import copy
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hybrids
import numpy as np
import torch
from engines import run
from PIL import Image
from served import Programs, ask

Rows = list[dict[int, float]]
"""For each of some positions, log-probabilities by token id."""

IDS = [int(it) for it in np.random.default_rng(0).integers(256, size=401)]
# The n-grams start afresh after an end token.
IDS[200] = hybrids.FIRST_MARKER
# Pages have 64 tokens, and so does the indexer's budget.
LENGTHS = [1, 2, 5, 40, 63, 64, 65, 129, 201, 202, 203, 256, 257, 330, 399, 400]
BEFORE, AFTER = "Look: ", "Which lane is the fastest one?"
TYPES = ["Q8_0", "Q4_K_M", "IQ3_S"]


def llama_row(port: int, prompt: object) -> dict[int, float]:
    # The server reports nothing for a token that is part of a character, so a letter is forced.
    settings = {"n_predict": 1, "temperature": 0, "logit_bias": [[64, 1000]], "cache_prompt": False}
    reply = ask(port, "/completion", {"prompt": prompt, "n_probs": hybrids.VOCABULARY, **settings})
    return {it["id"]: it["logprob"] for it in reply["completion_probabilities"][0]["top_logprobs"]}


def llama_rows(programs: Programs, file: Path) -> Rows:
    with programs.llama(file) as port:
        return [llama_row(port, IDS[:length]) for length in LENGTHS]


def scored(rows: list[Any]) -> Rows:
    return [{int(token): it["logprob"] for token, it in row.items()} for row in rows]


def laneway_rows(programs: Programs, file: Path) -> Rows:
    with programs.laneway(file) as port:
        reply = ask(
            port, "/v1/completions", {"prompt": IDS, "max_tokens": 0, "prompt_logprobs": 64}
        )
    return scored([reply["choices"][0]["prompt_logprobs"][length] for length in LENGTHS])


def transformers_rows(model: Any) -> Rows:
    with torch.no_grad():
        rows = model(input_ids=torch.tensor([IDS])).logits[0].float().log_softmax(-1)
    return [dict(enumerate(rows[length - 1].tolist())) for length in LENGTHS]


def error(found: Rows, truth: Rows, among: Rows) -> float:
    rows = zip(found, truth, among, strict=True)
    differences = [row[token] - true[token] for row, true, tokens in rows for token in tokens]
    return float(np.sqrt(np.mean(np.square(differences))))


def picture(mirrored: bool) -> str:
    """A PNG file in base64, of a size that neither engine scales."""
    pixels = np.random.default_rng(1).integers(256, size=(32, 44, 3), dtype=np.uint8)
    image = Image.fromarray(pixels[:, ::-1] if mirrored else pixels).resize((352, 256))
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


Finding = tuple[str, float, float, bool]
"""What was compared, its error, the yardstick's, and whether the two engines should agree."""


def with_picture(programs: Programs, file: Path, mmproj: Path, bf16: float) -> Iterator[Finding]:
    with programs.llama(file, "--mmproj", mmproj) as port:
        start = BEFORE + ask(port, "/props")["media_marker"]
        texts = (start + AFTER[:length] for length in range(len(AFTER)))
        prompts = ({"prompt_string": it, "multimodal_data": [picture(False)]} for it in texts)
        truth = [llama_row(port, prompt) for prompt in prompts]
    with programs.laneway(file, "--mmproj", mmproj) as port:
        for name, mirrored in (("with a picture", False), ("planted: a mirrored picture", True)):
            url = {"url": f"data:image/png;base64,{picture(mirrored)}"}
            before, after = ({"type": "text", "text": text} for text in (BEFORE, AFTER))
            content = [before, {"type": "image_url", "image_url": url}, after]
            chat = {"messages": [{"role": "user", "content": content}], "prompt_logprobs": 64}
            reply = ask(port, "/v1/chat/completions", chat | {"max_tokens": 0})
            ours = scored(reply["prompt_logprobs"][-len(AFTER) :])
            yield name, error(ours, truth, ours), bf16, not mirrored


def without_memory(file: Path) -> Path:
    """A copy whose delta nets forget their state at each token."""
    import gguf

    copied = Path(shutil.copy(file, file.with_stem("forgetful")))
    for tensor in gguf.GGUFReader(copied, "r+").tensors:
        if tensor.name.endswith("ssm_a"):
            tensor.data[:] = -1000
    return copied


def compare(programs: Programs, architecture: str, scratch: Path) -> Iterator[Finding]:
    model, folder = (
        hybrids.build(architecture, hybrids.fields(architecture, 256, 4)),
        scratch / "hf",
    )
    hybrids.randomise(model)
    hybrids.save(model, architecture, folder)
    exact, rounded = transformers_rows(model), transformers_rows(copy.deepcopy(model).bfloat16())

    for layout in reversed(hybrids.LAYOUTS[architecture]):
        file = hybrids.convert(folder, architecture, scratch / f"{layout}.gguf", layout)
        truth, ours = llama_rows(programs, file), laneway_rows(programs, file)
        bf16 = error(rounded, exact, ours)
        yield f"F32, {layout} layout", error(ours, truth, ours), bf16, True
    yield "the two oracles, against each other", error(exact, truth, ours), bf16, True
    ours = laneway_rows(programs, without_memory(file))
    yield "planted: no state", error(ours, truth, ours), bf16, False

    quantize = (programs.llama_bin / "llama-quantize", "--allow-requantize")
    for kind in TYPES:
        small, wide = scratch / f"{kind}.gguf", scratch / f"{kind}-widened.gguf"
        run([*quantize, file, small, kind, 1])
        run([*quantize, small, wide, "F32", 1])
        truth, ours = llama_rows(programs, wide), laneway_rows(programs, small)
        theirs = error(llama_rows(programs, small), truth, ours)
        yield kind, error(ours, truth, ours), max(theirs, bf16), True

    if hasattr(model.config, "vision_config"):
        mmproj = hybrids.convert(folder, architecture, scratch / "encoder.gguf", "mmproj")
        yield from with_picture(programs, file, mmproj, bf16)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    Programs.add_flags(parser)
    parser.add_argument("--only", nargs="+", choices=hybrids.CLASSES, default=hybrids.CLASSES)
    args = parser.parse_args()
    hybrids.use_llama(args.llama_source)

    print("| Architecture | File | Error | Yardstick | Ratio | |\n|---|---|---|---|---|---|")
    failures = 0
    for architecture in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            findings = compare(Programs.of(args), architecture, Path(scratch))
            for name, found, yardstick, agrees in findings:
                passed = found <= 2 * yardstick if agrees else found > 2 * yardstick
                figures = f"{found:.4f} | {yardstick:.4f} | {found / yardstick:.2f}"
                verdict = "ok" if passed else "FAIL"
                print(f"| {architecture} | {name} | {figures} | {verdict} |", flush=True)
                failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
