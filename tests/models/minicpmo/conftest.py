import pytest

from support import minicpmo


@pytest.fixture(scope="session")
def model():
    return minicpmo.random_model()


@pytest.fixture(scope="session")
def folder(model, tmp_path_factory):
    return minicpmo.save(model, tmp_path_factory.mktemp("checkpoints") / "MiniCPM-o-2_6")


@pytest.fixture(scope="session")
def pair(model, tmp_path_factory):
    """The GGUF language model, and its projector."""
    folder = tmp_path_factory.mktemp("gguf")
    return (
        minicpmo.save_decoder_gguf(model, folder / "model.gguf"),
        minicpmo.save_projector_gguf(model, folder / "mmproj.gguf"),
    )
