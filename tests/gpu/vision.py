"""Compares a random checkpoint of SmolVLM's shape with transformers, and checks the upload ring.

check.py runs it on a GPU. Run by itself, it does the same on the CPU with fewer prompts:

    tests/gpu/build.sh && python3 tests/gpu/vision.py target/gpu
"""

import json
import math
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

import peer
from accuracy import FORCED, LIMIT, row
from checkpoint import BLOCK, SCORES
from harness import Harness

TEXT: dict[str, Any] = {
    "model_type": "llama",
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49280,
    "max_position_embeddings": 8192,
    "rope_theta": 100000.0,
    "rms_norm_eps": 1e-05,
    "pad_token_id": 2,
}
ENCODER: dict[str, Any] = {
    "num_hidden_layers": 12,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_attention_heads": 12,
    "image_size": 512,
    "patch_size": 16,
}
HEAD, MERGE, IMAGE_TOKEN = 64, 4, 49190
SIDE, PATCH = ENCODER["image_size"], ENCODER["patch_size"]
ROWS = (SIDE // PATCH // MERGE) ** 2

PROMPTS = {"cuda": [(16, 1, 80), (4, 13, 900), (4, 17, 4000)], "cpu": [(1, 2, 135)]}
"""For each kind of device: how many prompts, with how many tiles, of what length."""


@dataclass
class Batch:
    """Prompts of one length, each followed by its forced tokens."""

    ids: torch.Tensor
    pixels: torch.Tensor
    """Bytes, by prompt, tile, line, column and colour."""
    places: list[int]


def write(folder: Path, device: torch.device) -> None:
    """Saves weights that are scaled as checkpoint.py's are, and named as in the hub's."""
    generator = torch.Generator(device).manual_seed(0)
    weights: dict[str, torch.Tensor] = {}

    def normal(name: str, deviation: float, *size: int) -> None:
        numbers = torch.randn(size, generator=generator, device=device)
        weights[name] = (deviation * numbers).to(torch.bfloat16).cpu()

    def module(name: str, gain: float, *size: int) -> None:
        normal(f"{name}.weight", gain / math.sqrt(math.prod(size[1:])), *size)
        if name.startswith("model.vision_model"):
            normal(f"{name}.bias", 0.1 * gain, size[0])

    # What a picture's rows have in common adds nothing to the spread of their scores.
    sharp = math.sqrt(1.3 * SCORES)
    width, inner = TEXT["hidden_size"], TEXT["intermediate_size"]
    kv_width = HEAD * TEXT["num_key_value_heads"]
    normal("model.text_model.embed_tokens.weight", 1, TEXT["vocab_size"], width)
    module("model.text_model.norm", 1, width)
    module("lm_head", 2, TEXT["vocab_size"], width)
    for index in range(TEXT["num_hidden_layers"]):
        layer = f"model.text_model.layers.{index}"
        module(f"{layer}.input_layernorm", 1, width)
        module(f"{layer}.self_attn.q_proj", sharp, width, width)
        module(f"{layer}.self_attn.k_proj", sharp, kv_width, width)
        module(f"{layer}.self_attn.v_proj", 1, kv_width, width)
        module(f"{layer}.self_attn.o_proj", BLOCK, width, width)
        module(f"{layer}.post_attention_layernorm", 1, width)
        module(f"{layer}.mlp.gate_proj", 1, inner, width)
        module(f"{layer}.mlp.up_proj", 1, inner, width)
        module(f"{layer}.mlp.down_proj", BLOCK, width, inner)

    width, inner, stem = ENCODER["hidden_size"], ENCODER["intermediate_size"], "model.vision_model"
    module(f"{stem}.embeddings.patch_embedding", 2, width, 3, PATCH, PATCH)
    normal(f"{stem}.embeddings.position_embedding.weight", 1, (SIDE // PATCH) ** 2, width)
    for index in range(ENCODER["num_hidden_layers"]):
        layer = f"{stem}.encoder.layers.{index}"
        module(f"{layer}.layer_norm1", 1, width)
        for matrix, gain in {"q": sharp, "k": sharp, "v": 1, "out": BLOCK}.items():
            module(f"{layer}.self_attn.{matrix}_proj", gain, width, width)
        module(f"{layer}.layer_norm2", 1, width)
        module(f"{layer}.mlp.fc1", 1, inner, width)
        module(f"{layer}.mlp.fc2", BLOCK, width, inner)
    module(f"{stem}.post_layernorm", 1, width)
    module("model.connector.modality_projection.proj", 1, TEXT["hidden_size"], width * MERGE**2)

    config = {
        "model_type": "idefics3",
        "image_token_id": IMAGE_TOKEN,
        "scale_factor": MERGE,
        "tie_word_embeddings": False,
        "pad_token_id": TEXT["pad_token_id"],
        "text_config": TEXT,
        "vision_config": ENCODER,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def _batch(generator: torch.Generator, count: int, tiles: int, length: int) -> Batch:
    """Tiles of noise, spread evenly over random text."""
    ids = torch.randint(3, IMAGE_TOKEN, (count, length + FORCED), generator=generator)
    places = [(tile + 1) * (length - 4) // tiles - ROWS for tile in range(tiles)]
    for place in places:
        ids[:, place : place + ROWS] = IMAGE_TOKEN
    size = (count, tiles, SIDE, SIDE, 3)
    return Batch(ids, torch.randint(256, size, generator=generator, dtype=torch.uint8), places)


class Peer:
    """transformers' model, with hooks for its tiles' rows and the spread of its scores."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        kind = transformers.Idefics3ForConditionalGeneration
        self._model: Any = kind.from_pretrained(folder, dtype=dtype).to(device)
        self.spreads: list[float] = []
        self._latest: dict[str, torch.Tensor] = {}
        for name, module in self._model.named_modules():
            if name.endswith(("connector", "q_proj", "k_proj")):
                module.register_forward_hook(partial(self._hear, name.rpartition(".")[2]))

    def _hear(self, name: str, _module: Any, _inputs: Any, out: torch.Tensor) -> None:
        self._latest[name] = out
        if name == "k_proj" and out.dtype == torch.float32:
            queries = self._latest["q_proj"][0, -ROWS:].unflatten(1, (-1, HEAD)).transpose(0, 1)
            keys = out[0].unflatten(1, (-1, HEAD)).permute(1, 2, 0)
            scores = queries @ keys.repeat_interleave(len(queries) // len(keys), 0) / HEAD**0.5
            self.spreads.append(scores.std(-1).mean().item())

    def results(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The tiles' rows, and the logits after the read and after each forced token."""
        model = self._model
        ids, pixels = batch.ids.to(model.device), batch.pixels.to(model.device)
        pixels = (pixels.permute(0, 1, 4, 2, 3) / 127.5 - 1).to(model.dtype)

        def step(ids: torch.Tensor, **options: Any) -> Any:
            is_read = options.get("past_key_values") is None
            return model(ids, pixel_values=pixels if is_read else None, **options)

        # cuDNN would round the patches' convolution to TF32.
        with torch.backends.cudnn.flags(enabled=False):
            if model.dtype == torch.float32:
                logits = step(ids, use_cache=False, logits_to_keep=FORCED + 1).logits
            else:
                logits = peer.decoded_logits(step, ids, FORCED)
        return self._latest["connector"].float().flatten().cpu(), logits.float().cpu()


Results = list[tuple[torch.Tensor, torch.Tensor]]


def _errors(found: Results, wanted: Results) -> torch.Tensor:
    """For each batch, the relative error of its rows, its reads and its decode steps."""
    pairs = []
    for (rows, logits), (true_rows, true) in zip(found, wanted, strict=True):
        pairs += [(rows, true_rows), (logits[:, :1], true[:, :1]), (logits[:, 1:], true[:, 1:])]
    return torch.stack([(ours - true).norm() / true.norm() for ours, true in pairs])


def _ours(harness: Harness, batches: list[Batch], mode: str, mirrored: bool) -> Results:
    """Runs the batches through an engine. Mirrored tiles are the planted fault."""
    stem = harness.scratch / f"vision-{mode}-{mirrored}"
    cases, pixels, out = (stem.with_suffix(suffix) for suffix in (".json", ".rgb", ".f32"))
    prompts = [(ids, batch.places) for batch in batches for ids in batch.ids.tolist()]
    cases.write_text(json.dumps([(ids[:-FORCED], ids[-FORCED:], at) for ids, at in prompts]))
    tiles = (batch.pixels.flip(3) if mirrored else batch.pixels for batch in batches)
    pixels.write_bytes(b"".join(tile.numpy().tobytes() for tile in tiles))
    harness.run("probe", "vision", harness.scratch / "vision", cases, pixels, mode, out)

    numbers = torch.frombuffer(bytearray(out.read_bytes()), dtype=torch.float32)
    sizes = [len(it.ids) * len(it.places) * ROWS * TEXT["hidden_size"] for it in batches]
    rows, logits = numbers[: sum(sizes)], numbers[sum(sizes) :]
    logits = logits.view(len(prompts), FORCED + 1, TEXT["vocab_size"])
    groups = torch.split(logits, [len(batch.ids) for batch in batches])
    return list(zip(torch.split(rows, sizes), groups, strict=True))


def check(harness: Harness) -> None:
    """Holds rows and logits to accuracy.py's limit, and sees mirrored tiles break it."""
    folder, kind = harness.scratch / "vision", harness.device.type
    generator = torch.Generator().manual_seed(1)
    batches = [_batch(generator, *sizes) for sizes in PROMPTS[kind]]
    with ThreadPoolExecutor() as pool:
        ring = pool.submit(harness.run, "probe", "ring", kind)
        write(folder, harness.device)
        variants = [(kind, False), (kind, True)]
        runs = {variant: pool.submit(_ours, harness, batches, *variant) for variant in variants}
        if fault := ring.exception():
            harness.judge(False, f"the upload ring: {fault}")
        else:
            harness.judge(True, f"the upload ring: {ring.result().strip()}")
        float32 = Peer(folder, harness.device, torch.float32)
        wanted = [float32.results(batch) for batch in batches]
        bf16 = Peer(folder, harness.device, torch.bfloat16)
        allowance = _errors([bf16.results(batch) for batch in batches], wanted)

    spread = min(float32.spreads)
    harness.judge(spread >= 2, f"attention scores deviate by at least {spread:.2f} in every layer")
    columns = [f"{it} {size[2]}" for size in PROMPTS[kind] for it in ("rows", "read", "decode")]
    harness.note(
        "random weights of SmolVLM's shape".ljust(36) + "".join(f"{it:>13}" for it in columns)
    )
    harness.note(row("error of transformers in bf16", allowance, ".4f"))
    for (mode, mirrored), run in runs.items():
        ratios = _errors(run.result(), wanted) / allowance
        if mirrored:
            passed, claim = ratios.isfinite().all() & (ratios > LIMIT).any(), "mirrored is caught"
        else:
            passed, claim = (ratios <= LIMIT).all(), f"{mode} is within {LIMIT}x of it"
        harness.judge(bool(passed), row(claim, ratios, ".2f"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        on_cpu = Harness(Path(sys.argv[1]).resolve(), Path(scratch), torch.device("cpu"))
        check(on_cpu)
    sys.exit(1 if on_cpu.failures else 0)
