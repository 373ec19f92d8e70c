"""A real server's memory on the CPU provider, with layers of Mistral 7B's real size."""

import psutil
import pytest
from benchmarks.full_size import mistral_onnx

from support.memory import UnsharedWatch, planned
from support.server import serving


@pytest.mark.verify
def test_a_full_window_stays_within_the_plan(tmp_path):
    arguments = (*mistral_onnx.write(tmp_path / "model", layers=2), "-c", 2048, "-t", 2)
    plan = planned(*arguments)
    others = set(psutil.Process().children(recursive=True))

    def processes():
        return set(psutil.Process().children(recursive=True)) - others

    with UnsharedWatch(processes) as watch, serving(tmp_path, *arguments) as served:
        # Tokens from all over the table of embeddings, which is mapped as it is read.
        prompt = list(range(300, 32000, 16))
        reply = served.http.post(
            "/completion", json={"prompt": prompt, "n_predict": 8}, timeout=600
        )
        assert reply.json()["tokens_predicted"] == 8
    held = plan["Total"] - plan["Requests and images under way"]
    print(f"\nplanned {held} MB beside the allowance for requests; peak {watch.peak:.0f} MB")
    assert 0.75 * held < watch.peak <= held
