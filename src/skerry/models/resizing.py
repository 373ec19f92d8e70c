"""Pillow's resize on two threads, with the same pixels.

Pillow resizes along the rows, rounds to bytes, and then resizes along the columns. In each pass no
line depends on another, so it can be done a strip at a time.
"""

import math
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

Size = tuple[int, int]

THREADS = 2
STRIP_PIXELS = 400_000  # before or after its pass. Each strip makes its own table of weights.

_LEAST_PIXELS = 500_000
_LONGEST_EDGE = 8192  # so that a strip has many lines
_SHORTEST_EDGE = 128

_HELPERS = ThreadPoolExecutor(max_workers=2, thread_name_prefix="skerry-resize")


def suits_strips(source: Size, target: Size) -> bool:
    narrower, shorter = source[0] - target[0], source[1] - target[1]
    columns_first = shorter > max(2 * narrower, 0)  # as from Pillow 13
    return (
        not columns_first
        and all(_SHORTEST_EDGE <= edge <= _LONGEST_EDGE for edge in (*source, *target))
        and max(math.prod(source), math.prod(target)) >= _LEAST_PIXELS
    )


def resized_in_strips(image: Image.Image, size: Size, resample: int) -> Image.Image:
    image.load()
    for step in ((size[0], image.height), size):
        if step != image.size:
            image = _one_pass(image, step, resample)
    return image


def _one_pass(image: Image.Image, size: Size, resample: int) -> Image.Image:
    result = Image.new(image.mode, size, None)
    along_rows = size[0] != image.width
    lines = image.height if along_rows else image.width
    thickness = STRIP_PIXELS // (
        max(size[0], image.width) if along_rows else max(size[1], image.height)
    )
    starts = iter(range(0, lines, thickness))

    def work() -> None:
        for start in starts:
            count = min(thickness, lines - start)
            if along_rows:
                strip = image.crop((0, start, image.width, start + count))
                result.paste(strip.resize((size[0], count), resample), (0, start))
            else:
                strip = image.crop((start, 0, start + count, image.height))
                result.paste(strip.resize((count, size[1]), resample), (start, 0))

    helping = _HELPERS.submit(work)
    try:
        work()
    finally:
        if not helping.cancel():
            helping.result()
    return result
