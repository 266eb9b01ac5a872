#!/usr/bin/env python3
"""Writes tests/cases/hybrid_files.json: tiny hybrids' GGUF files, and llama.cpp's results on them.

    tests/peers/hybrid_files.py --llama-source llama.cpp --llama-bin llama.cpp/build/bin

It needs torch and transformers, and llama-server. The record holds no weights. Each file has the
keys, names and shapes that llama.cpp's converter wrote. Its numbers are then replaced from a seeded
stream, which the tests draw too, and llama.cpp scores a text with it.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path
from typing import Any

import hybrids
from hybrid_logits import IDS, llama_row
from served import Programs
from tiny_models import stream

Json = dict[str, Any]

CASES = Path(__file__).parent.parent / "cases" / "hybrid_files.json"
TEXT = IDS[80:280]


def refill(tensor: Any, start: int) -> Json:
    """Overwrites a tensor, and returns the recipe for its numbers."""
    name, values = tensor.name, tensor.data
    deviation, mean = values.shape[-1] ** -0.5, 0.0
    if "norm" in name:
        deviation, mean = 0.25, 1.0
    elif name.endswith("ssm_a"):
        deviation, mean = 2**-6, -(2**-5)
    elif name.startswith("per_layer") or name.endswith("bias"):
        deviation = 1
    # With a power of two, bf16 and Q8_0 hold a matrix's numbers exactly.
    step = 2.0 ** round(math.log2(deviation / 74))
    values[...] = (stream(start, values.size) * step + mean).reshape(values.shape)
    recipe = {"name": name, "shape": values.shape, "step": step, "runs": [[start, values.size]]}
    return recipe | ({"mean": mean} if mean else {})


def case(programs: Programs, path: Path) -> Json:
    import gguf

    file, tensors, start = gguf.GGUFReader(path, "r+"), [], 0
    for tensor in file.tensors:
        tensors.append(refill(tensor, start))
        start += tensor.data.size
    file.data.flush()
    architecture = file.fields["general.architecture"].contents()
    kept = (it for it in file.fields.values() if it.name.startswith(architecture))
    metadata = {"general.architecture": architecture, **{it.name: it.contents() for it in kept}}
    with programs.llama(path) as port:
        logprobs = [llama_row(port, TEXT[:at])[TEXT[at]] for at in range(1, len(TEXT))]
    rounded = [round(logprob, 3) for logprob in logprobs]
    return {"logprobs": rounded, "gguf": {"metadata": metadata, "tensors": tensors}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    Programs.add_flags(parser)
    args = parser.parse_args()
    hybrids.use_llama(args.llama_source)

    cases = {}
    for architecture, layouts in hybrids.LAYOUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            model = hybrids.build(architecture, hybrids.fields(architecture, 64, 3))
            hybrids.save(model, architecture, folder)
            for layout in layouts:
                path = hybrids.convert(folder, architecture, folder / f"{layout}.gguf", layout)
                cases[f"{architecture} {layout}"] = case(Programs.of(args), path)
    text = json.dumps({"ids": TEXT, "cases": cases}, separators=(",", ":"))
    for start in ('{"name"', '"logprobs"', '"gguf"'):
        text = text.replace(start, "\n" + start)
    CASES.write_text(text + "\n")


if __name__ == "__main__":
    main()
