"""The environment that holds the libraries, and the models that are exported for them."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.models import TEXT_ON_THE_HUB, WIDE, Model
from skerry.checkpoints.hub import find_model


@dataclass(frozen=True)
class Environment:
    folder: Path

    def command(self, script: str, *arguments: object) -> list[str]:
        python, path = self.folder / "bin" / "python", Path(__file__).with_name(script)
        return [str(each) for each in (python, "-P", path, *arguments)]

    def variables(self) -> dict[str, str]:
        """With telemetry off. OpenVINO's switch is a file under HOME, so it gets its own."""
        home = self.folder / "home"
        (home / "intel").mkdir(parents=True, exist_ok=True)
        (home / "intel" / "openvino_telemetry").write_text("0")
        return os.environ | {"HOME": str(home), "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}

    def onnx_folder(self, model: Model) -> Path:
        """Exported on first use: the text model in 8 bits, and the wide one's shape in 4."""
        precision = "int4" if model == "wide" else "int8"
        folder = self.folder / "onnx" / f"{model}-{precision}"
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                source, out = find_model(TEXT_ON_THE_HUB).model, Path(scratch) / "out"
                if model == "wide":
                    source = _widened(source, Path(scratch) / "source")
                out.mkdir()
                self._export(source, precision, out)
                out.rename(folder)
        return folder

    def _export(self, source: Path, precision: str, out: Path) -> None:
        command = self.command("export_onnx.py", source, precision, out)
        run = subprocess.run(command, env=self.variables(), capture_output=True, text=True)
        if run.returncode:
            raise SystemExit(f"the export to ONNX failed:\n{run.stderr[-2000:]}")


def _widened(text: Path, folder: Path) -> Path:
    """The text model's checkpoint with the wide model's sizes, and no weights."""
    shutil.copytree(text, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((text / "config.json").read_bytes()) | {
        "num_hidden_layers": WIDE.layers,
        "hidden_size": WIDE.width,
        "intermediate_size": WIDE.mlp_width,
        "num_attention_heads": WIDE.heads,
        "num_key_value_heads": WIDE.kv_heads,
        "tie_word_embeddings": False,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder
