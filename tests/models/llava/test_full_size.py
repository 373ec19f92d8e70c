"""The benchmark's writer, with the real widths and one layer."""

import pytest
from benchmarks.full_size import llava

from support.real import photo
from support.server import skerry


@pytest.mark.verify
def test_its_files_answer_about_an_image(tmp_path):
    photo("astronaut", (224, 224)).save(tmp_path / "photo.png")
    asked = "--image", tmp_path / "photo.png", "-p", "Who is this?", "--seed", 0, "-n", 12
    status, printed, errors = skerry("run", *llava.write(tmp_path, layers=1), *asked)
    assert status == 0, errors
    assert len(set(printed)) > 5
