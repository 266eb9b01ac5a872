"""Writes what transformers' processor for Qwen makes of pictures, for qwen.rs.

qwen.png has each file of kinds/ in order of name, resized under SMALL, with a clear line below each.
qwen.json lists sizes of pictures, each with a limit in rows and the size that it becomes under the
published settings. Run this with Pillow 12, NumPy and transformers installed.
"""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
from make_kinds import upright
from PIL import Image
from transformers import Qwen2VLImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

HERE = Path(__file__).parent
SMALL = {"patch_size": 2, "merge_size": 2, "min_pixels": 200, "max_pixels": 700}
# transformers refuses these, whose sides differ by a factor of over 200.
TOO_THIN = {"tall.png", "wide.png"}
SIZES = [
    *[(1, 1), (15, 15), (16, 400), (200, 1), (3000, 15), (255, 257), (272, 240), (304, 336)],
    *[(1280, 720), (1920, 1080), (2560, 1600), (3840, 2160), (1170, 2532), (4032, 3024)],
    *[(4096, 4096), (4112, 4080), (4113, 4096), (9000, 45), (20000, 10000), (330, 65535)],
]


def resized(file: bytes) -> Any:
    """Puts the processor's patches back together."""
    made = Qwen2VLImageProcessorPil(**SMALL)([upright(file)], do_rescale=False, do_normalize=False)
    _, down, across = made["image_grid_thw"][0]
    patches = np.reshape(made["pixel_values"], (down // 2, across // 2, 2, 2, 3, 2, 2, 2))
    pixels = patches[:, :, :, :, :, 0].transpose(0, 2, 5, 1, 3, 6, 4)
    return Image.fromarray(pixels.reshape(2 * down, 2 * across, 3).astype(np.uint8))


def main() -> None:
    paths = sorted(path for path in (HERE / "kinds").iterdir() if path.name not in TOO_THIN)
    pictures = [resized(path.read_bytes()) for path in paths]
    size = max(it.width for it in pictures), sum(it.height + 1 for it in pictures)
    sheet, top = Image.new("RGBA", size), 0
    for picture in pictures:
        sheet.paste(picture, (0, top))
        top += picture.height + 1
    sheet.save(HERE / "qwen.png", optimize=True)

    draw = random.Random(0)
    drawn = [(int(2 ** draw.uniform(6, 13)), int(2 ** draw.uniform(6, 13))) for _ in range(40)]
    lines = []
    for width, height in SIZES + drawn:
        for rows in (256, 4096, 16384):
            down, across = smart_resize(height, width, 32, 256 * 256, rows * 32 * 32)
            lines.append([width, height, rows, across, down])
    (HERE / "qwen.json").write_text(json.dumps(lines, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
