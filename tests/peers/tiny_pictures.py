#!/usr/bin/env python3
"""Writes tests/suite/tiny_pictures.json: transformers' results for tiny hybrids that see pictures.

    tests/peers/tiny_pictures.py --llama-source llama.cpp

It needs torch, transformers and llama.cpp's source, for the converter of `mmproj` files. The models
and the yardstick are those of tiny_hybrids.py, with a deeper encoder and two pictures in the text.
"""

import argparse
import copy
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import tiny_hybrids
import torch
import transformers
from safetensors.torch import load_file
from tiny_models import Json, Weights, stream

CASES = Path(__file__).parent.parent / "suite" / "tiny_pictures.json"
START, END, PAD = 92, 93, 95
PATCH, MERGE = 8, 2

# A GPU has no kernels for heads of 24, so it pads them, as it does the published heads of 72.
ENCODER: Json = {
    **tiny_hybrids.ENCODER,
    "depth": 3,
    "hidden_size": 48,
    "num_heads": 2,
    "patch_size": PATCH,
    "num_position_embeddings": 36,
}

# Attention comes first and rope turns most of a head, so that wrong positions show.
POSITIONAL: Json = {
    "layer_types": [tiny_hybrids.ATTENTION, tiny_hybrids.DELTA] * 2,
    "rope_parameters": {
        **tiny_hybrids.MROPE,
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.75,
        "mrope_section": [9, 8, 7],
    },
    # The converter gives the encoder the text's epsilon, and in transformers it is always this.
    "rms_norm_eps": 1e-6,
}

# Each picture's lines and columns of rows. The first is wider than the table of positions and is
# more than one block on the CPU. The second is narrower than the table, and crosses a page's edge.
SHAPES = [(5, 9), (11, 2)]


def text_and_pictures() -> tuple[list[int], list[Json]]:
    ids, pictures = tiny_hybrids.IDS[:9], []
    for index, (lines, columns) in enumerate(SHAPES):
        at, rows = len(ids) + 1, lines * columns
        pictures.append({"at": at, "rows": rows, "columns": columns, "pixels": (index + 2) << 30})
        ids += [START, *[PAD] * rows, END, *tiny_hybrids.IDS[100 * index :][:56]]
    return ids, pictures


IDS, PICTURES = text_and_pictures()


def patches(picture: Json) -> Any:
    """A picture of noise from the stream, laid out as transformers' processor would."""
    columns, lines = picture["columns"], picture["rows"] // picture["columns"]
    pixels = stream(picture["pixels"], picture["rows"] * 3 * (PATCH * MERGE) ** 2) + 128
    squares = torch.from_numpy(pixels / 127.5 - 1).view(lines, MERGE, PATCH, columns, MERGE, -1, 3)
    each = squares.permute(0, 3, 1, 4, 6, 2, 5).reshape(-1, 3, 1, PATCH, PATCH)
    return each.expand(-1, -1, 2, -1, -1).flatten(1)


def results(model: Any) -> tuple[Any, Any]:
    """The log-probability of each id but the first, and the first two numbers of each picture row."""
    ids, pixels = torch.tensor([IDS]), torch.cat([patches(picture) for picture in PICTURES])
    grids = torch.tensor([[1, lines * MERGE, columns * MERGE] for lines, columns in SHAPES])
    pictures = {"pixel_values": pixels.to(model.dtype), "image_grid_thw": grids}
    with torch.no_grad():
        logits = model(input_ids=ids, mm_token_type_ids=(ids == PAD).int(), **pictures).logits[0]
        rows = torch.cat(model.model.get_image_features(**pictures).pooler_output)
    logprobs = logits.double().log_softmax(-1)[range(len(IDS) - 1), IDS[1:]]
    return logprobs, rows[:, :2].double().flatten()


def scale(name: str, tensor: Any) -> tuple[float, float]:
    if "patch_embed.proj.weight" in name:
        return tensor[0].numel() ** -0.5, 0.0
    if "pos_embed" in name:
        return 0.5, 0.0
    if "visual" in name and name.endswith("bias"):
        return 0.125, 0.0
    if "merger.linear_fc2" in name:
        # A picture's rows are then about as large as the embeddings of text.
        return tensor.shape[-1] ** -0.5 / 4, 0.0
    return tiny_hybrids.scale(name, tensor)


def mmproj(folder: Path, architecture: str, weights: Weights) -> Json:
    """What llama.cpp's converter makes of a folder's encoder."""
    import gguf
    from conversion import get_model_class

    settings = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    path = folder / "mmproj.gguf"
    get_model_class(architecture, mmproj=True)(folder, gguf.LlamaFileType.ALL_F32, path).write()
    file = gguf.GGUFReader(path)
    kept = (field for field in file.fields.values() if not field.name.startswith("GGUF."))
    return {
        "metadata": {field.name: field.contents() for field in kept} | {"general.name": "Tiny"},
        "tensors": [weights.describe(tensor.name, tensor.data) for tensor in file.tensors],
    }


def case(name: str, folder: Path) -> Json:
    architecture, fields = tiny_hybrids.MODELS[name]
    fields = copy.deepcopy({**fields, "vision_config": ENCODER})
    fields["text_config"] |= copy.deepcopy(POSITIONAL)
    model_class = getattr(transformers, architecture)
    model = model_class(model_class.config_class(**fields)).eval()
    weights = Weights(model, scale)
    model.save_pretrained(folder)
    exact = results(model)
    rounded = results(model_class.from_pretrained(folder, dtype=torch.bfloat16).eval())
    errors = [(a - b).square().mean().sqrt().item() for a, b in zip(exact, rounded, strict=True)]
    print(f"{name}: in bf16, the log-probabilities and the rows are off by {errors}")
    return {
        "config": json.loads((folder / "config.json").read_text()),
        "ids": IDS,
        "pictures": PICTURES,
        "logprobs": exact[0].round(decimals=4).tolist(),
        "bf16_error": round(errors[0], 5),
        "rows": exact[1].round(decimals=5).tolist(),
        "bf16_rows_error": round(errors[1], 6),
        "held": [],
        "saved": weights.describe_all(load_file(folder / "model.safetensors")),
        "mmproj": mmproj(folder, architecture, weights) if name == "qwen3_5_moe" else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--llama-source", type=Path, required=True)
    source = parser.parse_args().llama_source
    sys.path[:0] = [str(source), str(source / "gguf-py")]

    cases = {}
    for name in ("qwen3_5", "qwen3_5_moe", "qwen4_exp"):
        with tempfile.TemporaryDirectory() as scratch:
            cases[name] = case(name, Path(scratch))
    text = json.dumps(cases, separators=(",", ":"))
    for start in ('{"name"', '"config"', '"ids"', '"logprobs"', '"mmproj"'):
        text = text.replace(start, "\n" + start)
    CASES.write_text(text + "\n")


if __name__ == "__main__":
    main()
