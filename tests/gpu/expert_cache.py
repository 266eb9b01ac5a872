"""A model with a quarter of its experts resident: its speed beside the link's, and its answers."""

import json
import time
from pathlib import Path
from typing import Any

import torch

from harness import Harness, spread

QWEN3_30B: dict[str, Any] = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "vocab_size": 151936,
    "max_position_embeddings": 131072,
    "rope_theta": 1000000.0,
    "rms_norm_eps": 1e-06,
}

LAYERS = 48
EXPERT_BYTES = 3 * 2048 * 768 * 2
TOKENS = 20036
"""The length at which the policies are compared."""


def _config(harness: Harness, layers: int, **changes: int) -> Path:
    path = harness.scratch / f"qwen3-{layers}-layers.json"
    path.write_text(json.dumps(QWEN3_30B | changes | {"num_hidden_layers": layers}))
    return path


def _link_rate(device: torch.device) -> float:
    """The bytes a second of PyTorch's copies from pinned memory, in the best of five rounds."""
    host = torch.zeros(256 << 20, dtype=torch.uint8, pin_memory=True)
    card, rates = torch.empty_like(host, device=device), []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        card.copy_(host, non_blocking=True)
        torch.cuda.synchronize()
        rates.append(len(host) / (time.perf_counter() - start))
    return max(rates)


def speed(harness: Harness) -> None:
    """Runs `laneway bench --parts experts`, and judges it."""
    theirs = _link_rate(harness.device)
    quarter = LAYERS * QWEN3_30B["num_experts"] // 4 * EXPERT_BYTES
    printed = harness.run(
        *("laneway", "bench", "--json", "--device=cuda", "--parts=experts", "--repeat=1"),
        *("--model", _config(harness, LAYERS), "--random-weights", "--zipf-routing"),
        *(f"--expert-memory={quarter}", f"--stall-tokens={TOKENS}", "--host-misses"),
    )
    report = json.loads(printed)["experts"]
    ours, slots, experts = report["link_bytes_per_second"], report["slots"], report["experts"]
    harness.note(f"random weights of Qwen3-30B-A3B's shape with {LAYERS} layers, Zipf routing")
    harness.note("decode steps have --host-misses")
    harness.note(f"the link moves {ours / 1e9:.1f} GB/s, and {theirs / 1e9:.1f} for PyTorch")
    harness.judge(0.9 * experts <= 4 * slots <= experts, f"{slots} slots for {experts} experts")
    _reads(harness, report, max(ours, theirs))
    _streams(harness, report)


def _reads(harness: Harness, report: Any, link: float) -> None:
    one_pass = 0.75 * report["experts"] * report["slot_bytes"] / link
    harness.note(f"one pass of three quarters of the experts over the link takes {one_pass:.3f} s")
    seconds: dict[int, dict[str, float]] = {}
    shares: dict[int, dict[str, float]] = {}
    for column in report["reads"]:
        for run in column["passes"]:
            seconds.setdefault(run["tokens"], {})[column["policy"]] = run["seconds"]
            share = run["bytes_moved"] / run["seconds"] / link
            shares.setdefault(run["tokens"], {})[column["policy"]] = share

    for tokens, times in seconds.items():
        over = times["by layers"] / max(one_pass, times["all resident"])
        runs = ", ".join(f"{it} {times[it]:.3f} s ({shares[tokens][it]:.0%})" for it in times)
        harness.judge(over <= 1.25, f"{tokens} tokens: {runs}; by layers {over:.2f}x its floor")
    for policy, target in (("auto", 1.2), ("by layers", 2)):
        gain = seconds[TOKENS]["fixed"] / seconds[TOKENS][policy]
        harness.judge(gain >= target, f"{policy} is {gain:.2f}x fixed at {TOKENS} tokens")
    for policy in ("fixed", "by layers"):
        share = shares[TOKENS][policy]
        harness.judge(share >= 0.85, f"{policy} streams at {share:.0%} of the link's rate")


def _streams(harness: Harness, report: Any) -> None:
    decode, stall = report["decode"], report["stall"]
    hits, best, step = decode["hit_rate"], decode["best_fixed_hit_rate"], decode["step_seconds"]
    harness.judge(best >= 0.5, f"the routing is skewed: the best fixed set hits {best:.1%}")
    harness.judge(hits >= best - 0.1, f"the cache hits {hits:.1%}")
    harness.note(f"four streams decode {4 / step:.1f} tokens/s in all, {1e3 * step:.1f} ms a step")

    before, pause = stall["stream_rate_before"], stall["worst_pause"]
    harness.judge(
        pause * before <= 4,
        f"the longest pause is {1e3 * pause:.0f} ms, or {pause * before:.1f} undisturbed steps; "
        f"streams go from {before:.1f} to {min(stall['stream_rate_meanwhile']):.1f} tokens/s",
    )
    alone, beside = stall["first_token_alone"], stall["first_token_beside"]
    harness.judge(
        beside <= 2 * alone,
        f"the first token takes {beside:.3f} s, {beside / alone:.2f}x its time alone",
    )


def host_misses(harness: Harness) -> None:
    """Measures decoding with the host's share of misses, and without. There is no target."""
    layers = 12
    quarter = layers * QWEN3_30B["num_experts"] // 4 * EXPERT_BYTES
    command = (
        *("laneway", "bench", "--json", "--device=cuda", "--parts=decode", "--decode-streams=1,4"),
        *("--model", _config(harness, layers), "--random-weights", "--zipf-routing"),
        *(f"--expert-memory={quarter}", "--repeat=5"),
    )
    flags = ((), ("--host-misses",))
    both = (json.loads(harness.run(*command, *flag))["decode"] for flag in flags)
    harness.note(f"random weights of Qwen3-30B-A3B's shape with {layers} layers, Zipf routing")
    for usual, helped in zip(*both, strict=True):
        harness.note(
            f"{usual['streams']} at once: a step takes {spread(usual['runs'])}, and with "
            f"--host-misses {spread(helped['runs'])}, which is "
            f"{usual['step_seconds'] / helped['step_seconds']:.2f}x as fast"
        )


def same_answer(harness: Harness) -> None:
    """No logit may differ in any bit from that of resident experts, and no step may allocate."""
    config = _config(harness, 12, vocab_size=4096, moe_intermediate_size=256)
    ways = json.loads(harness.run("probe", "expert-cache", config))
    for way, run in ways.items():
        harness.judge(
            run["different"] == run["allocations"] == 0 < min(run["rows"], run["moved"]),
            f"{way}: {run['different']} of {run['rows']} rows of logits differ, "
            f"{run['allocations']} allocations, {run['moved']} experts moved",
        )
    took = [(run["stream-all walks"] > 0, run["staged layers"] > 0) for run in ways.values()]
    by_name = dict(zip(ways, took, strict=True))
    harness.judge(
        by_name["streaming every expert"] == (True, False)
        and by_name["moving only routed experts"] == (False, False)
        and by_name["by layers"][1],
        "each way took its own path",
    )


def default_answer(harness: Harness) -> None:
    """With default settings, no company may change a bit of a request's log-probabilities."""
    layers, answer, streams, read = 6, 200, 15, 6000
    config = _config(harness, layers, max_position_embeddings=262144)
    harness.note(f"random weights of Qwen3-30B-A3B's shape with {layers} layers")
    overlaps = {"in a batch": "batched", "beside reads": "beside a read"}
    for dtype in ("bf16", "Q4_K"):
        printed = harness.run("probe", "default-answer", config, dtype, answer, streams, read)
        ways = json.loads(printed)
        alone = ways["default"]["alone"]
        experts, slots = alone["experts"], alone["slots"]
        harness.note(f"{dtype} on {alone['memory']}")
        harness.judge(0.9 * experts <= 4 * slots <= experts, f"{slots} slots for {experts} experts")
        for company, run in ways["default"].items():
            shared = run[overlaps[company]] if company in overlaps else None
            harness.judge(
                run["same"] == answer
                and run["misses"] > 0 == run["hosted"]
                and (shared is None or shared >= answer / 2),
                f"{company}: {run['same']} of {answer} log-probabilities are those of resident "
                f"experts, with {run['misses']} misses; {run['batched']} of its steps were in a "
                f"batch, and {run['beside a read']} beside a read",
            )
        planted = ways["host misses"].values()
        same, hosted = min(run["same"] for run in planted), sum(run["hosted"] for run in planted)
        harness.judge(
            same < answer and hosted > 0,
            f"the check can fail: with {hosted} misses on the host, as few as {same} are the same",
        )
