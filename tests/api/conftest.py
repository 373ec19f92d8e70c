import pytest

from support.real import TEXT_MODEL, model_folder
from support.server import serving


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    with serving(folder, model_folder(TEXT_MODEL), "-c", 512) as served:
        yield served
        assert "Traceback" not in served.log
