#!/usr/bin/env python3
"""Prints a checksum of the numbers that PyPI's gguf finds in seeded blocks of each quantised type.

    pip install gguf==0.19.0
    tests/peers/blocks.py > backends/device/tests/blocks.txt

The blocks are noise, so that every field takes all its values and every table is read in full.
backends/device/tests/quantised.rs makes the same noise and must find the same numbers.
"""

from importlib.metadata import version

import gguf
import numpy as np

TYPES = (
    "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K "
    "IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS"
)
BLOCKS = 512


def noise(count: int) -> bytes:
    state, made = 1, bytearray()
    for _ in range(count):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        made.append(state >> 56)
    return bytes(made)


def checksum(words: list[int]) -> int:
    """FNV-1a, a word at a time."""
    state = 0xCBF29CE484222325
    for word in words:
        state = (state ^ word) * 0x100000001B3 % 2**64
    return state


def main() -> None:
    print(f"# Made by tests/peers/blocks.py with gguf {version('gguf')}.")
    print("# A type, the numbers and the bytes in its block, and the checksum.")
    for name in TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        block, size = gguf.GGML_QUANT_SIZES[kind]
        with np.errstate(invalid="ignore"):
            numbers = gguf.dequantize(np.frombuffer(noise(BLOCKS * size), np.uint8), kind)
        # The bits of a NaN depend on the processor.
        words = np.where(np.isnan(numbers), np.uint32(0xFFFFFFFF), numbers.view(np.uint32))
        print(name, block, size, f"{checksum(words.tolist()):016x}")


if __name__ == "__main__":
    main()
