"""Real weights and real photos."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from huggingface_hub import snapshot_download
from PIL import Image

TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PHOTOS = {
    "cat": "chelsea.png",
    "astronaut": "astronaut.png",
    "coffee": "coffee.png",
    "rocket": "rocket.jpg",
    "motorcycle": "motorcycle_left.png",
}


@cache
def model_folder(model):
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


def photo(name, size=None):
    """One of the sample photos that scikit-image installs."""
    image = Image.open(str(files("skimage") / "data" / PHOTOS[name])).convert("RGB")
    image.info.pop("icc_profile", None)  # Skerry would apply it, and transformers would not
    return image.resize(size, Image.Resampling.BICUBIC) if size else image
