"""Writes large GGUF files of random weights as fast as memory allows. It needs only numpy."""

import functools
import math
import os
import struct
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

Metadata = dict[str, Any]

ALIGNMENT = 32
POOL = 4 << 20
"""About how many bytes of random blocks are drawn for a tensor. A larger tensor repeats them."""


class Wide(int):
    """A whole number that is written in 64 bits."""


class Short(int):
    """A whole number that is written in 16 bits."""


class Signed(int):
    """A whole number that is written with a sign, as the items of lists are."""


@dataclass(frozen=True)
class Encoding:
    """One of ggml's types: its id, and the numbers and bytes in a block."""

    id: int
    numbers: int
    size: int
    deviation: float = 1
    """The deviation of random codes, in a block whose scales are all 1."""
    scale_at: int = 0
    """Where a block's scale, an f16, lies."""
    multiples: tuple[int, bytes] = (0, b"")
    """Where the sub-blocks' scales lie, and the bytes that make each of them 1."""


ENCODINGS = {
    "F32": Encoding(0, 1, 4),
    "BF16": Encoding(30, 1, 2),
    "Q5_0": Encoding(6, 32, 22, 9.2),
    "Q8_0": Encoding(8, 32, 34, 74),
    "IQ4_NL": Encoding(20, 32, 18, 67),
    "Q4_K": Encoding(12, 256, 144, 4.6, multiples=(4, b"\x01" * 8 + b"\x11" * 4)),
    "Q6_K": Encoding(14, 256, 210, 18.5, scale_at=208, multiples=(192, b"\x01" * 16)),
    "IQ3_S": Encoding(21, 256, 110, 7.8, multiples=(106, bytes(4))),
}


@functools.cache
def _pool(kind: str, deviation: float, columns: int, first: float | None) -> Any:
    """An odd number of random rows, as bytes."""
    encoding, random = ENCODINGS[kind], np.random.default_rng(0)
    blocks = columns // encoding.numbers
    rows = POOL // (blocks * encoding.size) | 1
    if kind == "BF16":
        numbers = deviation * random.standard_normal((rows, columns), np.float32)
        return (numbers.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
    pool = random.integers(256, size=(rows, blocks, encoding.size), dtype=np.uint8)

    def put(into: Any, at: int, data: bytes) -> None:
        into[..., at : at + len(data)] = np.frombuffer(data, np.uint8)

    step = deviation / encoding.deviation
    # Q4_K's codes have no sign, so a second scale takes off their mean.
    scales = [step, 7.5 * step] if kind == "Q4_K" else [step]
    put(pool, encoding.scale_at, np.array(scales, np.float16).tobytes())
    put(pool, *encoding.multiples)
    if first is not None:
        put(pool[:, 0], 0, np.float16(first).tobytes() + b"\x01" * 32)
    return pool.reshape(rows, -1)


@dataclass(frozen=True)
class Hole:
    """A tensor that is left unwritten. It reads as zeros, and takes no room on disk."""

    name: str
    shape: tuple[int, ...]
    kind: str

    def write(self, file: BinaryIO) -> None:
        """Skips its bytes."""
        file.seek(size(self), os.SEEK_CUR)


@dataclass(frozen=True)
class Blocks:
    """A tensor of random blocks, whose numbers have about this deviation."""

    name: str
    shape: tuple[int, ...]
    kind: str
    deviation: float
    first: float | None = None
    """For Q8_0: the value of every number in each row's first block."""

    def write(self, file: BinaryIO) -> None:
        """Goes round a pool of rows, from a row that its name picks."""
        pool = _pool(self.kind, self.deviation, self.shape[-1], self.first)
        start, left = zlib.crc32(self.name.encode()) % len(pool), math.prod(self.shape[:-1])
        while left:
            rows = pool[start : start + left]
            file.write(rows.data)
            start, left = 0, left - len(rows)


@dataclass(frozen=True)
class Numbers:
    """A tensor of given numbers, in f32."""

    name: str
    values: Any
    kind = "F32"

    @property
    def shape(self) -> tuple[int, ...]:
        """Its sizes, outermost first."""
        return tuple(self.values.shape)

    def write(self, file: BinaryIO) -> None:
        """Writes its numbers."""
        file.write(self.values.astype(np.float32).tobytes())


Tensor = Hole | Blocks | Numbers


def size(tensor: Tensor) -> int:
    """A tensor's length in bytes."""
    encoding = ENCODINGS[tensor.kind]
    return math.prod(tensor.shape) // encoding.numbers * encoding.size


SCALARS: dict[type, tuple[int, str]] = {
    Short: (2, "<H"),
    int: (4, "<I"),
    Signed: (5, "<i"),
    float: (6, "<f"),
    bool: (7, "<?"),
    Wide: (10, "<Q"),
}


def _encoded(value: Any) -> tuple[int, bytes]:
    """The id of a value's type, and the value's bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        items = [_encoded(Signed(item) if type(item) is int else item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(it for _, it in items)
    kind, layout = SCALARS[type(value)]
    return kind, struct.pack(layout, value)


def _write_file(path: Path, metadata: Metadata, tensors: Sequence[Tensor]) -> None:
    with path.open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)))
        for key, value in metadata.items():
            kind, data = _encoded(value)
            file.write(_encoded(key)[1] + struct.pack("<I", kind) + data)
        offset = 0
        for tensor in tensors:
            shape, kind = tensor.shape[::-1], ENCODINGS[tensor.kind].id
            entry = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
            file.write(_encoded(tensor.name)[1] + entry)
            offset += size(tensor) + -size(tensor) % ALIGNMENT
        for tensor in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            tensor.write(file)
        file.truncate(file.tell() + -file.tell() % ALIGNMENT)


def write(path: Path, metadata: Metadata, groups: list[list[Tensor]], shards: int = 1) -> Path:
    """Writes the groups of tensors, and returns the first shard's path.

    The groups are dealt out to the shards. These are written side by side, which is faster because
    a file takes one write at a time.
    """
    dealt = [[it for group in groups[shard::shards] for it in group] for shard in range(shards)]
    if shards == 1:
        _write_file(path, metadata, dealt[0])
        return path

    def write_shard(shard: int) -> Path:
        named = path.with_stem(f"{path.stem}-{shard + 1:05}-of-{shards:05}")
        split = {"split.no": Short(shard), "split.count": Short(shards)}
        count = {"split.tensors.count": Signed(sum(map(len, groups)))}
        _write_file(named, (metadata if shard == 0 else {}) | split | count, dealt[shard])
        return named

    with ThreadPoolExecutor(shards) as threads:
        first, *_ = threads.map(write_shard, range(shards))
    return first
