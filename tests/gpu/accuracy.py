"""Compares logits with transformers' in float32, and sees planted faults fail that comparison."""

import json
from concurrent.futures import ThreadPoolExecutor

import torch

import peer
from checkpoint import CONFIG
from harness import Harness

PROMPTS = {33: 16, 8193: 4, 49152: 2}
"""How many prompts there are of each length. With one, a single close route would decide."""

FORCED = 32
"""The decode steps after each prompt."""

LIMIT = 1.5
"""Our largest error, as a multiple of that of transformers in bf16."""

SOUND = ("fast", "exact")
FAULTY = ("no-rope", "wrong-page", "swapped-experts")


def _errors(found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """The relative error after the reads of each length, and then over their decode steps."""
    groups = list(PROMPTS.values())
    pairs = list(zip(torch.split(found - wanted, groups), torch.split(wanted, groups), strict=True))
    steps = (slice(0, 1), slice(1, None))
    return torch.stack([e[:, s].norm() / w[:, s].norm() for s in steps for e, w in pairs])


def _row(name: str, numbers: torch.Tensor, form: str) -> str:
    return f"{name:<36}" + "".join(f"{number:>13{form}}" for number in numbers.tolist())


def check(harness: Harness) -> None:
    """Runs every variant on the same seeded prompts and forced tokens."""
    generator, vocabulary = torch.Generator().manual_seed(1), CONFIG["vocab_size"]
    batches = [
        torch.randint(vocabulary, (count, length + FORCED), generator=generator)
        for length, count in PROMPTS.items()
    ]
    cases = harness.scratch / "cases.json"
    sequences = [ids for batch in batches for ids in batch.tolist()]
    cases.write_text(json.dumps([(ids[:-FORCED], ids[-FORCED:]) for ids in sequences]))

    def ours(variant: str) -> torch.Tensor:
        out = harness.scratch / f"{variant}.f32"
        harness.run("probe", "logits", harness.model, cases, variant, out)
        logits = torch.frombuffer(bytearray(out.read_bytes()), dtype=torch.float32)
        return logits.view(len(sequences), FORCED + 1, vocabulary)

    with ThreadPoolExecutor() as pool:
        variants = {variant: pool.submit(ours, variant) for variant in SOUND + FAULTY}
        batches = [batch.to(harness.device) for batch in batches]
        float32 = peer.Float32(harness.model, harness.device)
        wanted = torch.cat([float32.logits(batch, FORCED) for batch in batches]).cpu()
        model = peer.load(harness.model, harness.device)
        bf16 = torch.cat([peer.decoded_logits(model, batch, FORCED) for batch in batches]).cpu()

    spread = min(float32.spreads)
    harness.judge(spread >= 2, f"attention scores deviate by at least {spread:.2f} in every layer")
    columns = [f"{step} {length}" for step in ("read", "decode") for length in PROMPTS]
    harness.note(" " * 36 + "".join(f"{column:>13}" for column in columns))
    allowance = _errors(bf16, wanted)
    harness.note(_row("error of transformers in bf16", allowance, ".4f"))
    for variant, logits in variants.items():
        ratios = _errors(logits.result(), wanted) / allowance
        if variant in SOUND:
            passed, claim = (ratios <= LIMIT).all(), f"within {LIMIT}x of it"
        else:
            passed, claim = ratios.isfinite().all() & (ratios > LIMIT).any(), "caught"
        harness.judge(bool(passed), _row(f"{variant} is {claim}", ratios, ".2f"))
