"""What a path on this machine stands for."""

import os
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from skerry.checkpoints.checkpoint import Checkpoint
from skerry.checkpoints.hub import find_model
from skerry.errors import ModelError
from support import gguf_files

SAFETENSORS = ["config.json", "model.safetensors"]
PARTS = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]


def folder_of(folder, names):
    keys = {"clip.projector_type": "mlp", "clip.has_vision_encoder": True}
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
        if "mmproj" in name:
            gguf_files.write(folder / name, "clip", keys, {"v.patch_embd.weight": np.ones((2, 2))})
    return str(folder)


@pytest.mark.parametrize(
    ("names", "model", "projector"),
    [
        ([], "", None),
        ([*SAFETENSORS, "m.gguf", "onnx/genai_config.json"], "", None),
        (["genai_config.json", "other/genai_config.json"], "", None),
        (["config.json", "onnx/directml/m/genai_config.json"], "onnx/directml/m", None),
        (["m.gguf", "._m.gguf", "config.json", "old/n.gguf"], "m.gguf", None),
        (["M.GGUF", "mmproj-f16.gguf"], "M.GGUF", "mmproj-f16.gguf"),
        (PARTS, PARTS[0], None),
        (["m-IQ4_XS-imatrix.gguf", "m-BF16-imatrix.gguf"], "m-IQ4_XS-imatrix.gguf", None),
        (["Q8_0/m.gguf", "mmproj.gguf", ".cache/m.gguf"], "Q8_0/m.gguf", "mmproj.gguf"),
    ],
)
def test_a_folder_with_one_model(tmp_path, names, model, projector):
    found = find_model(folder_of(tmp_path, names))
    assert found == (tmp_path / model, projector and tmp_path / projector)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.gguf", *PARTS, "mmproj.gguf"], f"give one of a.gguf, {PARTS[0]}$"),
        (["o/cpu/genai_config.json", "o/cuda/genai_config.json"], "give one of o/cpu, o/cuda$"),
        (["a.gguf", "mmproj-a.gguf", "mmproj-b.gguf"], "--mmproj .* mmproj-a.gguf, mmproj-b.gguf$"),
        ([f"{number:02}.gguf" for number in range(50)], "39.gguf, and 10 more$"),
    ],
)
def test_a_choice_is_left_to_the_user(tmp_path, names, message):
    with pytest.raises(ModelError, match=message):
        find_model(folder_of(tmp_path, names))


def test_mmproj_wins_and_means_the_gguf_file(tmp_path):
    folder = folder_of(tmp_path, [*SAFETENSORS, "m.gguf", "mmproj-a.gguf", "mmproj-b.gguf"])
    projector = tmp_path / "mmproj-b.gguf"
    assert find_model(folder, str(projector)) == (tmp_path / "m.gguf", projector)
    with pytest.raises(ModelError, match="there is no projector file"):
        find_model(folder, folder)


def test_a_file_stands_alone_and_keeps_the_name_of_its_link(tmp_path, monkeypatch):
    monkeypatch.chdir(folder_of(tmp_path, ["sha256-0f", "mmproj.gguf"]))
    (tmp_path / PARTS[0]).symlink_to("sha256-0f")
    assert find_model("sha256-0f") == (tmp_path / "sha256-0f", None)
    assert find_model(PARTS[0]) == (tmp_path / PARTS[0], None)


def test_a_huge_tree_is_not_searched(tmp_path):
    folder = folder_of(tmp_path, ["0/m.gguf", *(f"{number}/x" for number in range(600))])
    assert find_model(folder).model == tmp_path


@contextmanager
def closed(folder):
    """Modes don't bind root, so it becomes nobody meanwhile."""
    user = os.geteuid()
    folder.chmod(0)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o700)


def test_a_folder_that_is_closed_to_the_user_is_named_as_the_cause():
    with TemporaryDirectory() as folder:  # pytest's own lie in one that only their owner can enter
        folder_of(Path(folder), ["config.json", "m.gguf", "sha256-0f"])
        model, blob = f"{folder}/m.gguf", f"{folder}/sha256-0f"
        for given in ([folder], [model], [blob], [os.devnull, model]):
            with closed(Path(folder)), pytest.raises(ModelError, match="Permission denied"):
                Checkpoint.open(*find_model(*given))
