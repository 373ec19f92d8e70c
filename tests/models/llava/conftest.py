import pytest

from support import llava


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """The model and its projector, for each way in which the same weights are stored."""
    new = tmp_path_factory.mktemp
    return {
        "published folder": (llava.write_folder(new("published")), None),
        "transformers 5 folder": (llava.write_folder(new("saved"), published=False), None),
        "legacy pair": llava.write_legacy_pair(new("legacy")),
        "current pair": llava.write_current_pair(new("current")),
    }
