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

SOUND = ("cuda",)
FAULTY = ("no-rope", "wrong-page", "swapped-experts")


class Cases:
    """Seeded prompts, so many of each length, and the tokens that are forced after them."""

    def __init__(self, harness: Harness, name: str, prompts: dict[int, int]) -> None:
        self._harness, self._prompts = harness, prompts
        self._file = harness.scratch / f"{name}.json"
        generator = torch.Generator().manual_seed(1)
        self.batches = [
            torch.randint(CONFIG["vocab_size"], (count, length + FORCED), generator=generator)
            for length, count in prompts.items()
        ]
        sequences = [ids for batch in self.batches for ids in batch.tolist()]
        self._file.write_text(json.dumps([(ids[:-FORCED], ids[-FORCED:]) for ids in sequences]))

    def logits(self, variant: str) -> torch.Tensor:
        """Ours, by prompt and step."""
        out = self._file.with_suffix(f".{variant}.f32")
        self._harness.run("probe", "logits", self._harness.model, self._file, variant, out)
        logits = torch.frombuffer(bytearray(out.read_bytes()), dtype=torch.float32)
        return logits.view(sum(self._prompts.values()), FORCED + 1, CONFIG["vocab_size"])

    def errors(self, found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """The relative error after the reads of each length, and then over their decode steps."""
        groups = list(self._prompts.values())
        errors, truths = torch.split(found - wanted, groups), torch.split(wanted, groups)
        pairs = list(zip(errors, truths, strict=True))
        steps = (slice(0, 1), slice(1, None))
        return torch.stack([e[:, s].norm() / w[:, s].norm() for s in steps for e, w in pairs])

    def heading(self) -> str:
        """Names the errors, over a `row` of them."""
        columns = [f"{step} {length}" for step in ("read", "decode") for length in self._prompts]
        return " " * 36 + "".join(f"{column:>13}" for column in columns)


def row(name: str, numbers: torch.Tensor, form: str) -> str:
    """A line of a table."""
    return f"{name:<36}" + "".join(f"{number:>13{form}}" for number in numbers.tolist())


def check(harness: Harness) -> None:
    """Runs every variant on the same seeded prompts and forced tokens."""
    cases = Cases(harness, "accuracy", PROMPTS)
    with ThreadPoolExecutor() as pool:
        variants = {variant: pool.submit(cases.logits, variant) for variant in SOUND + FAULTY}
        batches = [batch.to(harness.device) for batch in cases.batches]
        float32 = peer.Float32(harness.model, harness.device)
        wanted = torch.cat([float32.logits(batch, FORCED) for batch in batches]).cpu()
        model = peer.load(harness.model, harness.device)
        bf16 = torch.cat([peer.decoded_logits(model, batch, FORCED) for batch in batches]).cpu()

    spread = min(float32.spreads)
    harness.judge(spread >= 2, f"attention scores deviate by at least {spread:.2f} in every layer")
    harness.note(cases.heading())
    allowance = cases.errors(bf16, wanted)
    harness.note(row("error of transformers in bf16", allowance, ".4f"))
    for variant, logits in variants.items():
        ratios = cases.errors(logits.result(), wanted) / allowance
        if variant in SOUND:
            passed, claim = (ratios <= LIMIT).all(), f"within {LIMIT}x of it"
        else:
            passed, claim = ratios.isfinite().all() & (ratios > LIMIT).any(), "caught"
        harness.judge(bool(passed), row(f"{variant} is {claim}", ratios, ".2f"))
