"""Against Pillow's resize in one call, whose order of passes differs between its versions."""

import random

import pytest
from PIL import Image

from skerry.models import resizing
from skerry.models.tiling import resized


def noise(size):
    return Image.frombytes("RGB", size, random.Random(0).randbytes(3 * size[0] * size[1]))


@pytest.mark.parametrize(
    ("source", "target"), [((1024, 768), (2048, 1536)), ((1536, 2048), (512, 512))]
)
def test_a_photo_is_resized_in_strips_to_the_same_pixels(source, target):
    image, lanczos = noise(source), Image.Resampling.LANCZOS
    assert resizing.suits_strips(source, target)
    assert resized(image, target, lanczos).tobytes() == image.resize(target, lanczos).tobytes()


@pytest.mark.parametrize("resample", range(6))
def test_every_shape_and_filter(monkeypatch, resample):
    monkeypatch.setattr(resizing, "_LEAST_PIXELS", 0)
    monkeypatch.setattr(resizing, "STRIP_PIXELS", 9000)
    rng = random.Random(resample)
    shapes = [[rng.randrange(128, 300) for _ in range(4)] for _ in range(25)]
    shapes += [[200, 200, 170, height] for height in (139, 140, 141, 200)] + [[200, 150, 200, 290]]
    for width, height, *target in shapes:
        image = noise((width, height))
        expected = image.resize(target, resample)
        assert resized(image, tuple(target), resample).tobytes() == expected.tobytes()
