"""What the engines are asked, and how an answer's timing becomes a figure."""

import base64
import io
import random
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal

import numpy as np
from PIL import Image

from benchmarks.client import Answer

Model = Literal["text", "image"]

# Each of these words is one token, so a prompt's length is known. The opening of a story makes
# the first token of the answer a visible one, whose arrival can be timed.
_FILLER = "time year people way day man thing life world house water city book night road tree"
_OPENING = "Once upon a time there was a"


@dataclass(frozen=True)
class Workload:
    name: str
    model: Model
    timed: Literal["answer", "prefill", "decode", "throughput"]
    prompt_tokens: int
    new_tokens: int
    streams: int = 1

    @property
    def unit(self) -> str:
        return "s" if self.timed == "answer" else "tokens/s"

    @property
    def route(self) -> str:
        return "/v1/chat/completions" if self.model == "image" else "/v1/completions"

    def speed(self, figure: float) -> float:
        """Higher is better, whatever the unit."""
        return 1 / figure if self.timed == "answer" else figure

    def bodies(self, seed: int) -> list[dict[str, Any]]:
        """One request for each stream. No two seeds share a tile or the start of a prompt."""
        settings = {"max_tokens": self.new_tokens, "ignore_eos": True, "temperature": 0}
        if self.model == "image":
            return [settings | {"messages": photo_question(seed)}]
        rng = random.Random(seed)
        return [settings | {"prompt": _text(self.prompt_tokens, rng)} for _ in range(self.streams)]

    def figure(self, answers: list[Answer]) -> float:
        seconds = max(answer.finished for answer in answers)
        match self.timed:
            case "answer":
                return seconds
            case "prefill":
                return answers[0].prompt_tokens / seconds
            case "decode":
                return (self.new_tokens - 1) / (seconds - answers[0].first_text)
            case "throughput":
                return self.new_tokens * self.streams / seconds

    def check(self, engine: str, answer: Answer) -> None:
        """Stops the race unless the engine did the whole job."""
        # The engines may differ by a separator or two around an image's tiles.
        alike = abs(answer.prompt_tokens - self.prompt_tokens) <= self.prompt_tokens // 100
        if not alike or answer.cached_tokens or answer.new_tokens != self.new_tokens:
            raise SystemExit(
                f"{self.name} should take {self.prompt_tokens} prompt tokens, none cached, and "
                f"make {self.new_tokens}; {engine} took {answer.prompt_tokens}, "
                f"{answer.cached_tokens} cached, and made {answer.new_tokens}"
            )


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("image", "image", "answer", prompt_tokens=875, new_tokens=16),
        Workload("prefill", "text", "prefill", prompt_tokens=512, new_tokens=1),
        Workload("decode", "text", "decode", prompt_tokens=32, new_tokens=128),
        Workload("decode-4k", "text", "decode", prompt_tokens=4096, new_tokens=128),
        Workload("streams", "text", "throughput", prompt_tokens=32, new_tokens=128, streams=8),
    )
}


def _text(tokens: int, rng: random.Random) -> str:
    opening = _OPENING.split()
    return " ".join(rng.choices(_FILLER.split(), k=tokens - len(opening)) + opening)


def photo_question(seed: int) -> list[dict[str, Any]]:
    with Image.open(str(files("skimage") / "data" / "chelsea.png")) as cat:
        pixels = np.asarray(cat.convert("RGB").resize((1024, 768)))
    # Faint noise all over makes every tile new to an encoder cache.
    noise = np.random.default_rng(seed).integers(-4, 5, pixels.shape)
    jpeg = io.BytesIO()
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=90)
    url = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    parts = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "What animal is this?"},
    ]
    return [{"role": "user", "content": parts}]
