#!/usr/bin/env python3
"""Counts the experts that a layer uses in a decode step, with transformers and real weights.

    tests/peers/routing.py MODEL

It prints a JSON list: the mean for no streams, for one, for two, and so on. The streams are random
tokens, like those that cpu.py times.
"""

import json
import sys

import torch
from engines import DECODE_CONTEXT, DECODE_TOKENS
from transformers import AutoModel

STREAMS = 16


def experts_in_use(folder: str) -> list[float]:
    model = AutoModel.from_pretrained(folder, dtype=torch.float32)
    torch.manual_seed(0)
    tokens = torch.randint(model.config.vocab_size, (STREAMS, DECODE_CONTEXT + DECODE_TOKENS))
    with torch.inference_mode():
        layers = model(tokens, output_router_logits=True).router_logits
    # By layer, stream, step and expert.
    scores = torch.stack(layers).unflatten(1, tokens.shape)[:, :, DECODE_CONTEXT:]
    best = scores.topk(model.config.num_experts_per_tok).indices
    chosen = torch.zeros_like(scores).scatter(-1, best, 1.0)
    return [chosen[:, :count].any(1).sum(-1).float().mean().item() for count in range(STREAMS + 1)]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(json.dumps(experts_in_use(sys.argv[1])))
