"""The compiled module on processors that lack this one's instructions, emulated by qemu-user."""

import subprocess
import sys

import pytest

from support import tiny

SCRIPT = """
import sys
from pathlib import Path
from skerry.backends.cpu.isa import chosen_isa
from skerry.request import Prompt
from support.engines import Loaded, run, submission

for quantize in ("auto", "none"):
    engine = Loaded(Path(sys.argv[1]), quantize=quantize).engine()
    request = submission(0, Prompt(list(range(40))), max_tokens=5, top_p=0.9, top_logprobs=2)
    print(chosen_isa(), [each.token for each in run(engine, request)[0, 0]])
"""


@pytest.mark.verify
@pytest.mark.parametrize(("processor", "isa"), [("Nehalem", "portable"), ("Haswell", "avx2")])
def test_an_old_processor_gets_kernels_that_it_can_run(tmp_path, processor, isa, pytestconfig):
    command = [sys.executable, "-c", SCRIPT, tiny.save(tiny.text_model("qwen2"), tmp_path)]
    variables = {"PYTHONPATH": str(pytestconfig.rootpath / "tests")}
    emulated = subprocess.check_output(
        ["qemu-x86_64", "-cpu", processor, *command], env=variables, text=True
    )
    assert emulated.startswith(isa)
    assert emulated == subprocess.check_output(
        command, env=variables | {"SKERRY_ISA": isa}, text=True
    )
