#!/usr/bin/env python3
"""Trains a tiny hybrid to recall a word from far back, and asks Laneway and llama.cpp for it.

    cargo build --release
    tests/peers/recall.py --llama-source llama.cpp --llama-bin llama.cpp/build/bin

It needs torch and transformers, and llama-server. The exit status is 1 if any check fails.

A text is random letters and words. The word after its one `#` is the answer to the `?` at its end.
The model is a `qwen3_5` with one delta net and one attention layer. The attention's output matrix is
held at zero, so the word can reach the question only through the delta net's state.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hybrids
import torch
import transformers
from hybrids import WORDS
from served import Programs, ask

LESSONS = [(12, 64, 200), (64, 16, 150), (448, 8, 80)]
"""The texts' length in tokens, how many make a batch, and the steps of training on them."""

LENGTH, TURN, TEXTS = 420, 300, 96
"""A question's length, where its first turn ends, and how many questions are asked."""

BOUNDARY = 256
RECALLS, GUESSES = 0.95, 0.2
"""The least share of right answers that counts as recall, and the most that counts as chance."""

Text = list[str]
"""A string for each token."""


def question(draw: random.Random, length: int, latest: int) -> tuple[Text, str]:
    """A text whose `#` comes before position `latest`, and its answer."""
    text = [draw.choice(WORDS if draw.random() < 0.2 else "abcdefgh ") for _ in range(length - 1)]
    at, word = draw.randrange(latest), draw.choice(WORDS)
    text[at : at + 2] = ["#", word]
    return [*text, "?"], word


def encoded(tokenizer: Any, texts: list[Text]) -> Any:
    ids = {token: tokenizer.encode(token)[0] for token in {it for text in texts for it in text}}
    return torch.tensor([[ids[token] for token in text] for text in texts])


def train(folder: Path) -> tuple[Any, Any]:
    """Returns the model and its tokenizer, which it also saves."""
    torch.manual_seed(0)
    small = {"num_attention_heads": 1, "num_key_value_heads": 1, "linear_num_value_heads": 4}
    model = hybrids.build("qwen35", hybrids.fields("qwen35", 64, 2) | small)
    hybrids.save(model, "qwen35", folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    delta, attention = model.model.language_model.layers
    attention.self_attn.o_proj.weight.data.zero_()
    attention.self_attn.requires_grad_(False)
    delta.linear_attn.A_log.data.fill_(-7)
    delta.linear_attn.conv1d.weight.data.normal_(std=0.5)
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-3, weight_decay=0)
    draw, start = random.Random(0), time.process_time()
    for length, batch, steps in LESSONS:
        for _ in range(steps):
            asked = [question(draw, length, length // 2) for _ in range(batch)]
            ids = encoded(tokenizer, [[*text, word] for text, word in asked])
            logits = model(input_ids=ids[:, :-1], logits_to_keep=1, use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits[:, -1], ids[:, -1])
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
        optimiser.param_groups[0]["lr"] /= 2
        spent = time.process_time() - start
        print(f"texts of {length}: loss {loss.item():.4f} after {spent:.0f} s", file=sys.stderr)
    hybrids.save(model, "qwen35", folder)
    return model.requires_grad_(False), tokenizer


def in_transformers(model: Any, tokenizer: Any, texts: list[Text], drops: bool) -> list[str]:
    """Reads two chunks. Between them it keeps the keys and values, and may zero the state."""
    ids = encoded(tokenizer, texts)
    cache = model(input_ids=ids[:, :BOUNDARY], logits_to_keep=1).cache
    if drops:
        cache.get_recurrent_state(0, state_idx=0).zero_()
    logits = model(input_ids=ids[:, BOUNDARY:], cache=cache, logits_to_keep=1).logits
    return [tokenizer.decode([token]) for token in logits[:, -1].argmax(-1).tolist()]


def answer(port: int, text: Text, cached: int = 0) -> str:
    """The next token. At least `cached` tokens of the text must come from the prefix cache."""
    reply = ask(
        port, "/v1/completions", {"prompt": "".join(text), "max_tokens": 1, "temperature": 0}
    )
    usage = reply["usage"]
    if usage["prompt_tokens"] != len(text):
        sys.exit(f"a text of {len(text)} tokens was read as {usage}")
    if cached and usage["prompt_tokens_details"]["cached_tokens"] < cached:
        sys.exit(f"the second turn did not start from a snapshot: {usage}")
    return str(reply["choices"][0]["text"])


def second_turn(port: int, text: Text) -> str:
    answer(port, text[:TURN])
    return answer(port, text, cached=BOUNDARY)


def ways(
    programs: Programs, scratch: Path, texts: list[Text]
) -> Iterator[tuple[str, list[str], bool]]:
    """Each way to ask, its answers, and whether it should recall."""
    folder, chunks = scratch / "hf", scratch / "chunks.lane"
    model, tokenizer = train(folder)
    yield "transformers", in_transformers(model, tokenizer, texts, drops=False), True
    dropped = in_transformers(model, tokenizer, texts, drops=True)
    yield f"transformers, with the state zeroed at token {BOUNDARY}", dropped, False

    file = hybrids.convert(folder, "qwen35", scratch / "model.gguf")
    with programs.llama(file) as port:
        yield "llama.cpp", [answer(port, text) for text in texts], True
    chunks.write_text("chunk_limit(7)\n")
    for name, path in (("folder", folder), ("GGUF", file)):
        with programs.laneway(path, "--policy", chunks) as port:
            yield f"Laneway, {name}, chunks of 7", [answer(port, it) for it in texts], True
        with programs.laneway(path) as port:
            turns = [second_turn(port, text) for text in texts]
            yield f"Laneway, {name}, second turn from a snapshot", turns, True
            tails = [answer(port, text[BOUNDARY:]) for text in texts]
            yield f"Laneway, {name}, from an empty state at token {BOUNDARY}", tails, False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    Programs.add_flags(parser)
    args = parser.parse_args()
    hybrids.use_llama(args.llama_source)
    torch.set_num_threads(1)

    draw = random.Random(1)
    texts, words = zip(*(question(draw, LENGTH, 60) for _ in range(TEXTS)), strict=True)
    print(f"| Right of {TEXTS}, where chance is {TEXTS // len(WORDS)} | | |\n|---|---|---|")
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name, answers, recalls in ways(Programs.of(args), Path(scratch), list(texts)):
            right = sum(found == word for found, word in zip(answers, words, strict=True))
            passed = right >= RECALLS * TEXTS if recalls else right <= GUESSES * TEXTS
            print(f"| {name} | {right} | {'ok' if passed else 'FAIL'} |", flush=True)
            failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
