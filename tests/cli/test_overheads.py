"""What a server does not do: wake while it is idle, or import what its model has no use for."""

import signal
import sys
import time
from email.utils import parsedate_to_datetime

import psutil
import pytest

from support.real import TEXT_MODEL, model_folder
from support.server import serving, wait_until

CLOSE = {"Connection": "close"}  # an open connection has a timer


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idle")
    with serving(folder, model_folder(TEXT_MODEL), PYTHONPROFILEIMPORTTIME="1") as served:
        served.chat("Hi", extra_headers=CLOSE)
        yield served


def switches(served):
    """Linux counts them by thread."""
    owners = [psutil.Process(served.process.pid), served.worker]
    if sys.platform == "linux":
        owners = [psutil.Process(thread.id) for owner in owners for thread in owner.threads()]
    return sum(sum(owner.num_ctx_switches()) for owner in owners)


def test_a_text_model_from_a_folder_imports_little(served):
    imported = [line.rpartition("|")[2].strip() for line in served.log.splitlines()]
    assert not {"fastapi", "httpx", "huggingface_hub", "gguf", "rich"} & set(imported)
    by_process = {name: imported.count(name) for name in ("numpy", "tokenizers", "jinja2")}
    assert by_process == {"numpy": 2, "tokenizers": 1, "jinja2": 1}


def test_an_idle_server_never_wakes_and_still_has_the_date_and_hears_a_signal(served):
    def date():
        return parsedate_to_datetime(served.http.get("/health", headers=CLOSE).headers["Date"])

    def slept():
        before = switches(served)
        time.sleep(1.2)
        return switches(served) == before

    earlier = date()
    wait_until(slept, seconds=10)
    assert date() > earlier
    served.process.send_signal(signal.SIGTERM)
    served.process.wait(10)
