import pytest

from support import onnx_folders


@pytest.fixture(scope="session")
def olive(tmp_path_factory):
    """A small model, and its folder."""
    model = onnx_folders.small_model()
    return model, onnx_folders.write_olive(model, tmp_path_factory.mktemp("olive"))


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A small model, and the builder's folders of it."""
    model, root = onnx_folders.small_model(), tmp_path_factory.mktemp("built")
    source = onnx_folders.save_for_builder(model, root / "source")
    return model, {
        "cpu": onnx_folders.build(source, root / "cpu", "cpu", "accuracy_level=1"),
        "dml": onnx_folders.build(source, root / "dml", "dml"),
        "source": source,
    }
