"""How an image is cut into pieces, whatever its shape."""

import json
import math
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from transformers import Idefics2VisionConfig
from transformers.models.idefics2.modeling_idefics2 import Idefics2VisionEmbeddings

from skerry.checkpoints.checkpoint import Checkpoint
from skerry.models.media import Run
from skerry.models.processor import image_processor
from skerry.models.siglip import buckets
from support.minicpmo import CUTS
from support.real import photo

MOST_PATCHES = 1367


@pytest.fixture(scope="module")
def processor(folder):
    return image_processor(Checkpoint.open(folder).config)


def shapes(tiles):
    return [(pixels.width, pixels.height) for _, pixels in tiles]


def test_no_shape_makes_too_many_pieces_or_patches(processor):
    rng = random.Random(0)
    sizes = [[round(math.exp(rng.uniform(0, 14))) for _ in "wh"] for _ in range(3000)]
    sizes += [(width, 10) for width in range(4500, 4600)]  # where rounding adds most
    layouts = [processor.layout(*size, 0) for size in sizes]
    for layout in layouts:
        runs = [part for part in layout.parts if isinstance(part, Run)]
        assert runs == [Run(piece, 0, 64) for piece in range(len(layout.pieces))]
    assert {len(layout.pieces) for layout in layouts} == {1, *range(3, 11)}
    patches = [piece.cost for layout in layouts for piece in layout.pieces]
    assert (min(patches), max(patches)) == (1, MOST_PATCHES)


@pytest.mark.parametrize(
    ("size", "pieces"),
    [
        ((1, 1), [(448, 448)]),
        ((455, 1), [(9548, 28)]),  # a row and a half of patches rounds to two
        ((1800, 1), [(18004, 14)]),
        # The reference's are longer: 20,000 pixels give 4,525 patches.
        ((20000, 1), [(14 * MOST_PATCHES, 14)]),
        ((1, 20000), [(14, 14 * MOST_PATCHES)]),
        ((1, 1_000_000), [(14, 14 * MOST_PATCHES)] * 7),
    ],
)
def test_extreme_shapes(processor, size, pieces):
    tiles = list(processor.tiles(Image.new("RGB", size, (10, 20, 30))))
    assert shapes(tiles) == pieces
    for (_, pixels), piece in zip(tiles, processor.layout(*size, 0).pieces, strict=True):
        assert pixels.data == bytes([10, 20, 30]) * (14 * 14 * piece.cost)
        assert len(pixels.data) < piece.held_bytes


def test_an_image_decoded_at_a_smaller_scale_is_cut_as_the_whole_one(processor):
    cut = CUTS[1920, 1080]
    tiles = processor.tiles(photo("cat", (240, 135)), (1920, 1080))
    assert shapes(tiles) == [cut.overview] + [cut.slice] * 8


def test_the_same_bytes_in_another_shape_are_another_piece(processor):
    (wide,), (tall,) = (processor.tiles(Image.new("RGB", size)) for size in [(60, 30), (30, 60)])
    assert wide[1].data == tall[1].data
    assert wide[0] != tall[0]


def test_every_side_takes_the_positions_that_transformers_gives_it():
    config = Idefics2VisionConfig(hidden_size=1, num_channels=1, image_size=70, patch_size=1)
    embeddings = Idefics2VisionEmbeddings(config).requires_grad_(False)
    embeddings.patch_embedding.bias.zero_()
    embeddings.position_embedding.weight[:, 0] = torch.arange(70 * 70)
    one_row_of_each_length = torch.ones(MOST_PATCHES, MOST_PATCHES).bool().tril()[:, None]
    black = torch.zeros(MOST_PATCHES, 1, 1, MOST_PATCHES)
    for side, taken in enumerate(embeddings(black, one_row_of_each_length).numpy(), 1):
        assert (buckets(side, 70) == taken[:side, 0]).all(), side


if sys.platform == "linux":  # only there can a process reset its peak

    def test_cutting_takes_no_more_than_its_estimate(folder):
        sizes = [(1, 1), (449, 449), (2000, 1500), (20000, 1), (500_000, 1), (1, 500_000)]
        cases = [(size, size) for size in sizes] + [((250, 188), (2000, 1500))]
        cases += [((62_500, 1), (500_000, 8)), ((1, 62_500), (8, 500_000))]
        script = Path(__file__).parents[2] / "support" / "cutting_peaks.py"
        command = [sys.executable, script, folder, json.dumps(cases)]
        results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        for case, (peak, estimate) in zip(cases, results, strict=True):
            assert peak <= estimate, case
        peak, estimate = results[sizes.index((2000, 1500))]
        assert peak > 0.6 * estimate
