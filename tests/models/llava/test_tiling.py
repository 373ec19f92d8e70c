"""The processor against transformers' own, with no network."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers.models.llava_next.modeling_llava_next import image_size_to_num_patches

from skerry.checkpoints.checkpoint import Checkpoint
from skerry.models.processor import image_processor
from support import llava
from support.real import photo

EXTREME_SIZES = [(1, 1), (10_000, 1), (1, 10_000), (2000, 45), (45, 2000)]
sides = st.integers(1, 1500) | st.integers(1, 20_000)


def processor_of(model, projector=None):
    return image_processor(Checkpoint.open(model, projector).config)


def reference_packing(model, size):
    """Each position's tile and patch, as one number. A newline is -1."""
    pinpoints, reversed_size = model.config.image_grid_pinpoints, list(size[::-1])
    count = image_size_to_num_patches(reversed_size, pinpoints, 336)
    numbers = torch.arange(count * 576).reshape(count, 576, 1)
    (packed,), _ = model.model.pack_image_features(
        [numbers], [reversed_size], "default", torch.tensor([-1])
    )
    return packed.ravel().tolist()


def tiles_used(packing):
    return sorted({number // 576 for number in packing if number >= 0})


def check_layout(processor, model, size):
    layout, expected = processor.layout(*size, 0), reference_packing(model, size)
    tiles = tiles_used(expected)
    assert len(layout.pieces) == len(tiles)
    assert expected == [
        -1 if row == 576 else 576 * tiles[run.piece] + row
        for run in layout.parts
        for row in range(run.first_row, run.first_row + run.length)
    ]


def check_pixels(processor, model, size):
    image = photo("cat", size)
    as_they_are = {"do_rescale": False, "do_normalize": False}
    pinpoints = model.config.image_grid_pinpoints
    (expected,) = llava.processor().image_processor(
        image, image_grid_pinpoints=pinpoints, **as_they_are
    )["pixel_values"]
    ours = [np.frombuffer(tile.data, np.uint8) for _, tile in processor.tiles(image)]
    np.testing.assert_array_equal(
        np.reshape(ours, (-1, 336, 336, 3)),
        expected[tiles_used(reference_packing(model, size))].transpose(0, 2, 3, 1),
    )


@pytest.fixture(scope="module")
def processor(files):
    return processor_of(*files["legacy pair"])


@pytest.mark.parametrize(("size", "tokens"), llava.TOKENS_BY_SIZE.items(), ids=str)
def test_published_token_counts(processor, size, tokens):
    assert sum(run.length for run in processor.layout(*size, 0).parts) == tokens


@settings(max_examples=150)
@given(width=sides, height=sides)
@example(width=10_000, height=1)
@example(width=1, height=10_000)
@example(width=55, height=165)
def test_patches_are_packed_as_the_reference_packs_them(processor, width, height):
    check_layout(processor, llava.model(), (width, height))


@pytest.mark.parametrize("size", [*llava.TOKENS_BY_SIZE, *EXTREME_SIZES, (701, 433)], ids=str)
def test_pixels_equal_the_references(processor, size):
    check_pixels(processor, llava.model(), size)


def test_a_tile_that_is_all_padding_is_left_out(tmp_path):
    model = llava.random_model(image_grid_pinpoints=[[1008, 672]])
    processor = processor_of(llava.write_folder(tmp_path, model))
    assert len(processor.layout(900, 200, 0).pieces) == 1 + 2
    for size in [(900, 200), (900, 500), (100, 900)]:
        check_layout(processor, model, size)
        check_pixels(processor, model, size)


def test_an_image_decoded_at_a_smaller_scale_is_cut_as_the_whole_one(processor):
    image = photo("cat", (1000, 300))
    whole, reduced = processor.tiles(image), processor.tiles(image.reduce(2), image.size)
    for (_, expected), (_, ours) in zip(whole, reduced, strict=True):
        pair = (np.frombuffer(each.data, np.uint8).astype(int) for each in (expected, ours))
        assert np.abs(np.subtract(*pair)).mean() < 3


if sys.platform == "linux":  # only there can a process reset its peak

    def test_cutting_takes_no_more_than_its_estimate(files):
        sizes = [(2000, 1500), (1, 1), (336, 336), (672, 672), (10_000, 1), (1, 10_000)]
        sizes += [(2_000_000, 1), (1, 2_000_000), (40, 40_000), (40_000, 40)]
        cases = [(size, size) for size in sizes] + [((250, 188), (2000, 1500))]
        script = Path(__file__).parents[2] / "support" / "cutting_peaks.py"
        command = [sys.executable, script, files["published folder"][0], json.dumps(cases)]
        results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        for case, (peak, estimate) in zip(cases, results, strict=True):
            assert peak <= estimate, case
        peak, estimate = results[0]
        assert peak > 0.6 * estimate
