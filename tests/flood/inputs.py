"""The requests of the flood. Each is small to send and costly to take in."""

import base64
import json
import struct
import zlib
from typing import Any

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"


def post(route: str, body: dict[str, Any]) -> bytes:
    """A whole HTTP request."""
    data = json.dumps(body, separators=(",", ":")).encode()
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    return head.encode() + data


def dot(colour: int) -> bytes:
    """A PNG of one pixel, which the model scales up to 17 tiles."""

    def chunk(name: bytes, body: bytes) -> bytes:
        checksum = zlib.crc32(name + body)
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", checksum)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\0" + colour.to_bytes(3)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def canvas(width: int, height: int) -> bytes:
    """A GIF of 35 bytes, whose one pixel lies on a canvas of this size."""
    frame = b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;"
    return b"GIF89a" + struct.pack("<HH", width, height) + frame


def pictures(files: list[bytes], priority: int = 0) -> bytes:
    urls = [f"data:image/png;base64,{base64.b64encode(file).decode()}" for file in files]
    content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    messages = [{"role": "user", "content": content}]
    return post(CHAT, {"messages": messages, "max_tokens": 1, "priority": priority})


def hello(**fields: int) -> bytes:
    return post(CHAT, {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 1} | fields)


def endless() -> bytes:
    """A stream that would run to 12,000 tokens, of about 3 KB each."""
    body = {"prompt": "1", "max_tokens": 12_000, "ignore_eos": True, "logprobs": 64}
    return post(TEXT, body | {"stream": True})


def two_million_ids() -> bytes:
    return post(TEXT, {"prompt": [1] * 2_000_000})


def spaces() -> bytes:
    return post(TEXT, {"prompt": " " * (16 << 20)})


def prose() -> bytes:
    """A prompt that fits, and takes a moment to tokenise."""
    return post(TEXT, {"prompt": ("word" + " " * 400) * 40, "max_tokens": 1})
