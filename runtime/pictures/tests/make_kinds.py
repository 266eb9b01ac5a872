"""Writes kinds/, a picture of every kind that people have, and tiles.png, transformers' tiles.

tiles.png has a line for each file in order of name, and then one for each of OTHER_SETTINGS.
Run it with Pillow 12, NumPy and transformers installed. Pillow 13 rounds some shapes differently.
"""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin
from transformers import Idefics3ImageProcessorPil

HERE = Path(__file__).parent
SIDE = 8
SETTINGS = {"size": {"longest_edge": 3 * SIDE}, "max_image_size": {"longest_edge": SIDE}}
OTHER_SETTINGS: list[dict[str, Any]] = [
    {"resample": 2},
    {"resample": 3},
    {"do_image_splitting": False},
    {"do_resize": False},
    {"size": {"longest_edge": 7}},
    {"size": {"longest_edge": 21}},
]


def scene(width: int, height: int) -> Any:
    """Gradients and one sharp corner, so that no turn, flip or swap of colours goes unseen."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    corner = (x < 0.3) & (y < 0.4)
    planes = [0.2 + 0.7 * x, 0.8 - 0.6 * y, 0.3 + 0.4 * corner, np.minimum(1, 2 * x * y + corner)]
    return Image.fromarray((np.dstack(planes) * 255).astype(np.uint8))


def saved(picture: Any, form: str, **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, form, **options)
    return file.getvalue()


def turned(orientation: int) -> Any:
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


def xmp(orientation: int) -> bytes:
    return f'<rdf:Description tiff:Orientation="{orientation}"/>'.encode()


def raw_profile(orientation: int) -> str:
    """EXIF data as ImageMagick writes it into a text chunk."""
    exif = turned(orientation).tobytes()
    return f"\nexif\n{len(exif):8}\n{exif[:20].hex()}\n{exif[20:].hex()}\n"


def with_text(picture: Any, keyword: str, text: str | bytes, *, compressed: bool) -> bytes:
    info = PngImagePlugin.PngInfo()
    add = info.add_itxt if keyword.startswith("XML") else info.add_text
    add(keyword, text, zip=compressed)
    return saved(picture, "PNG", pnginfo=info)


def moved_last(png: bytes, chunk: bytes) -> bytes:
    start = png.index(chunk) - 4
    end = start + 12 + int.from_bytes(png[start : start + 4])
    return png[:start] + png[end:-12] + png[start:end] + png[-12:]


def kinds() -> dict[str, bytes]:
    rgba = scene(30, 14)
    rgb, grey = rgba.convert("RGB"), rgba.convert("L")
    palette, later = rgb.quantize(16), [ImageOps.invert(rgb)]
    jpeg, profile = saved(rgb, "JPEG"), "Raw profile type exif"
    return {
        "alpha.png": saved(rgba, "PNG"),
        "alpha.webp": saved(rgba, "WEBP", lossless=True),
        "animated.gif": saved(rgb, "GIF", save_all=True, append_images=later),
        "animated.webp": saved(rgb, "WEBP", save_all=True, append_images=later, lossless=True),
        "bilevel.png": saved(grey.convert("1"), "PNG"),
        "cmyk.jpg": saved(rgb.convert("CMYK"), "JPEG"),
        "dot.png": saved(rgb.crop((0, 0, 1, 1)), "PNG"),
        "grey-16-bit.png": saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "PNG"),
        "grey-alpha.png": saved(rgba.convert("LA"), "PNG"),
        "grey.jpg": saved(grey, "JPEG"),
        "lossy-alpha.webp": saved(rgba, "WEBP"),
        "lossy.webp": saved(rgb, "WEBP"),
        "no-end-chunk.png": saved(rgba, "PNG")[:-12],
        "no-end-marker.jpg": jpeg[:-2] + bytes(50),
        "padded.jpg": jpeg[:20] + bytes(9) + jpeg[20:-2] + bytes(9) + jpeg[-2:] + b"trailer",
        "palette.gif": saved(palette, "GIF", transparency=3),
        "palette.png": saved(palette, "PNG", transparency=3),
        "plain.jpg": jpeg,
        "plain.png": saved(rgb, "PNG"),
        "progressive.jpg": saved(rgb, "JPEG", progressive=True),
        "really-a-png.jpeg": saved(rgb, "PNG"),
        "restarts.jpg": saved(scene(30, 40).convert("RGB"), "JPEG", restart_marker_blocks=1),
        "square.png": saved(scene(11, 11), "PNG"),
        "tall.png": saved(scene(5, 3000), "PNG"),
        "turned-late.png": moved_last(saved(rgb, "PNG", exif=turned(6)), b"eXIf"),
        "turned-by-exif-text.png": with_text(rgb, "exif", turned(5).tobytes(), compressed=False),
        "turned-by-profile.png": with_text(rgb, profile, raw_profile(6), compressed=True),
        "turned-by-late-profile.png": moved_last(
            with_text(rgb, profile, raw_profile(8), compressed=False), b"tEXt"
        ),
        "turned-by-xmp.jpg": saved(rgb, "JPEG", xmp=xmp(6)),
        "turned-by-xmp.png": with_text(rgb, "XML:com.adobe.xmp", xmp(7), compressed=False),
        "turned-by-xmp.webp": saved(rgb, "WEBP", xmp=xmp(8), lossless=True),
        "turned-by-xmp-element.png": with_text(
            rgb, "XML:com.adobe.xmp", "<tiff:Orientation>3</tiff:Orientation>", compressed=True
        ),
        "upright-despite-xmp.jpg": saved(rgb, "JPEG", exif=turned(1), xmp=xmp(6)),
        "turned.jpg": saved(rgb, "JPEG", exif=turned(6)),
        "turned.webp": saved(rgb, "WEBP", exif=turned(8), lossless=True),
        "wide.png": saved(scene(3000, 1), "PNG"),
    } | {f"turned-{way}.png": saved(rgb, "PNG", exif=turned(way)) for way in range(2, 9)}


def upright(file: bytes) -> Any:
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if picture.mode == "I;16":
        # Pillow would clip it to 255, which turns nearly all of it white.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture


def tiles(file: bytes, settings: dict[str, Any]) -> Any:
    picture = upright(file)
    processor = Idefics3ImageProcessorPil(**SETTINGS | settings)
    planes = processor([picture], do_rescale=False, do_normalize=False)["pixel_values"][0]
    return Image.fromarray(np.hstack(np.moveaxis(planes, 1, -1)).astype(np.uint8))


def main() -> None:
    files = kinds()
    for name, file in files.items():
        (HERE / "kinds" / name).write_bytes(file)
    lines = [tiles(files[name], {}) for name in sorted(files)]
    lines += [tiles(files["plain.png"], settings) for settings in OTHER_SETTINGS]
    sheet = Image.new("RGBA", (max(line.width for line in lines), SIDE * len(lines)))
    for index, line in enumerate(lines):
        sheet.paste(line, (0, SIDE * index))
    sheet.save(HERE / "tiles.png", optimize=True)
    # For memory.rs. The `image` crate can't write a progressive JPEG.
    large = Image.new("RGB", (1200, 6000), (9, 99, 199))
    large.save(HERE / "large-progressive.jpg", progressive=True, subsampling=0, quality=20)


if __name__ == "__main__":
    main()
