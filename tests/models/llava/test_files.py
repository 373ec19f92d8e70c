"""Files that differ from the usual ones: each reads the same, or is refused with its cause."""

import shutil

import numpy as np
import pytest

from skerry.checkpoints.checkpoint import Checkpoint
from skerry.errors import ModelError
from support import llava, tiny
from support.engines import Loaded

PINPOINTS = "clip.vision.image_grid_pinpoints"
FEATURE_LAYER = "clip.vision.feature_layer"
VARIANTS = {
    "no optional key": {"keys": dict.fromkeys(llava.OPTIONAL_KEYS, ...)},
    "no type, as in 2023": {"keys": {"clip.projector_type": ...}},
    "the whole tower": {"legacy": False, "keys": {FEATURE_LAYER: ...}},
    "one feature layer": {"legacy": False, "keys": {FEATURE_LAYER: 2}},
}
FAULTY_PROJECTORS = {
    "is for another model: it makes embeddings of width 80, and this model's are 64": {
        "tensors": {"mm.2.weight": np.zeros((80, 80))}
    },
    "of type 'ldpv2', which is not supported": {"keys": {"clip.projector_type": "ldpv2"}},
    "of type 'mlp_norm'": {"tensors": {"mm.3.weight": np.zeros((64, 64))}},
    "an encoder with no projector": {
        "keys": {"clip.projector_type": ..., "clip.has_llava_projector": False}
    },
    "a vision tower other than CLIP": {"tensors": {"v.class_embd": ...}},
    "lacks a tensor that the model needs: mm.2.weight": {"tensors": {"mm.2.weight": ...}},
    "lacks the key clip.vision.patch_size": {"keys": {"clip.vision.patch_size": ...}},
    "patches are larger than its tiles": {"keys": {"clip.vision.patch_size": 337}},
    "unusable clip.vision.image_std": {"keys": {"clip.vision.image_std": [0.5, 0.0, 0.5]}},
    "5 heads in a width of 24": {"keys": {"clip.vision.attention.head_count": 5}},
    "both use_gelu and use_silu": {"keys": {"clip.use_gelu": True, "clip.use_silu": True}},
    "joins the outputs of several blocks": {"keys": {FEATURE_LAYER: [1, 2]}},
    "reads block 3 of 2": {"keys": {FEATURE_LAYER: [3]}},
    "merges tiles as 'flat'": {"keys": {"clip.vision.mm_patch_merge_type": "flat"}},
    "not in pairs": {"keys": {PINPOINTS: [336, 672, 336]}},
    "pinpoint 336, 500, which is not": {"keys": {PINPOINTS: [336, 500]}},
    "not 1 to 64 whole tiles": {"keys": {PINPOINTS: [336_000, 336_000]}},
    "no place for: v.blk.0.ls1.weight": {"tensors": {"v.blk.0.ls1.weight": np.ones(24)}},
}
FAULTY_CONFIGS = {
    "'full' is not supported": {"vision_feature_select_strategy": "full"},
    "must be one layer": {"vision_feature_layer": [-2, -1]},
    "vision_feature_layer -9 of 3": {"vision_feature_layer": -9},
    "'siglip_vision_model' is not": {"vision_config": {"model_type": "siglip_vision_model"}},
    "cuts tiles of 336 pixels, but the vision tower takes 224": {"vision_config": {}},
    "config.json is damaged": {"image_grid_pinpoints": [[336]]},
}


@pytest.mark.parametrize("changes", VARIANTS.values(), ids=VARIANTS)
def test_projectors_that_read_the_same(tmp_path, files, changes):
    model, usual = files["legacy pair"]
    projector = llava.write_projector(tmp_path / "mmproj.gguf", **changes)
    config = Loaded(model, projector=projector).checkpoint.config
    assert config == Checkpoint.open(model, usual).config


@pytest.mark.parametrize(("cause", "changes"), FAULTY_PROJECTORS.items(), ids=FAULTY_PROJECTORS)
def test_a_faulty_projector_is_named(tmp_path, files, cause, changes):
    projector = llava.write_projector(tmp_path / "mmproj.gguf", **changes)
    with pytest.raises(ModelError, match=f"mmproj.gguf .*{cause}"):
        Loaded(files["legacy pair"][0], projector=projector)


def test_files_in_the_wrong_places(files):
    model, projector = files["legacy pair"]
    with pytest.raises(ModelError, match=f"{model.name} is not a projector"):
        Checkpoint.open(model, model)
    with pytest.raises(ModelError, match=f"{projector.name} is a projector: give it as --mmproj"):
        Checkpoint.open(projector, model)


@pytest.mark.parametrize(("cause", "changes"), FAULTY_CONFIGS.items(), ids=FAULTY_CONFIGS)
def test_a_faulty_config_is_named(tmp_path, files, cause, changes):
    folder = shutil.copytree(files["published folder"][0], tmp_path / "copy")
    tiny.edit_json(folder / "config.json", **changes)
    with pytest.raises(ModelError, match=cause):
        Checkpoint.open(folder)


def test_a_config_that_leaves_out_what_the_published_one_does(tmp_path, files):
    folder = shutil.copytree(files["published folder"][0], tmp_path / "copy")
    text = {"model_type": "mistral", "vocab_size": 32064, "sliding_window": None}
    tiny.edit_json(folder / "config.json", text_config=text, vision_config=...)
    config = Checkpoint.open(folder).config
    decoder, tower = config.decoder, config.vision.tower
    assert (decoder.width, decoder.heads, decoder.windows) == (4096, 32, (None,) * 32)
    assert (tower.width, tower.layers, tower.activation) == (1024, 23, "quick_gelu")
