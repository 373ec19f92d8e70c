"""What the engines are asked, and how an answer's timing becomes a figure."""

import base64
import io
import random
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any, Literal

import numpy as np
from PIL import Image

from benchmarks.client import Answer, Body
from benchmarks.models import Model

# Each of these words is one token, so a prompt's length is known. The opening of a story makes
# the first token of the answer a visible one, whose arrival can be timed.
_FILLER = "time year people way day man thing life world house water city book night road tree"
_OPENING = "Once upon a time there was a"
_QUESTION_TOKENS = 13  # with the chat template's


@dataclass(frozen=True)
class Photo:
    width: int
    height: int
    tiles: int
    tokens: int  # the tiles', and those around them


PHOTO = Photo(1024, 768, tiles=13, tokens=862)
STRIP = Photo(1024, 256, tiles=5, tokens=332)


@dataclass(frozen=True)
class Workload:
    name: str
    model: Model
    timed: Literal["answer", "prefill", "decode", "throughput"]
    prompt_tokens: int
    new_tokens: int
    streams: int = 1
    photos: tuple[Photo, ...] = ()
    one_prompt: bool = False  # for every round, so that it is read only once

    @property
    def unit(self) -> str:
        return "s" if self.timed == "answer" else "tokens/s"

    @property
    def route(self) -> str:
        return "/v1/chat/completions" if self.photos else "/v1/completions"

    @property
    def warm_up(self) -> "Workload":
        """Short, but it touches every weight of the decoder and wakes every thread."""
        return Workload("warm-up", self.model, "throughput", 16, 4, self.streams)

    def with_photos(self, *photos: Photo) -> "Workload":
        tokens = _QUESTION_TOKENS + sum(photo.tokens for photo in photos)
        return replace(self, photos=photos, prompt_tokens=tokens)

    def prompts(self, seed: int) -> list[str]:
        """One for each stream. No two seeds or workloads share the start of one."""
        rng = random.Random(f"{self.name} {0 if self.one_prompt else seed}")
        return [_text(self.prompt_tokens, rng) for _ in range(self.streams)]

    def bodies(self, seed: int) -> list[Body]:
        settings = {"max_tokens": self.new_tokens, "ignore_eos": True, "temperature": 0}
        if self.photos:
            return [settings | {"messages": photo_question(seed, self.photos)}]
        return [settings | {"prompt": prompt} for prompt in self.prompts(seed)]

    def figure(self, seconds: float) -> float:
        """From the seconds that are timed: for decoding, those after the first token."""
        match self.timed:
            case "answer":
                return seconds
            case "prefill":
                return self.prompt_tokens / seconds
            case "decode":
                return (self.new_tokens - 1) / seconds
            case "throughput":
                return self.new_tokens * self.streams / seconds

    def check(self, engine: str, answer: Answer) -> None:
        """Stops the benchmark unless the engine did the whole job."""
        # The engines may differ by a separator or two around an image's tiles.
        alike = abs(answer.prompt_tokens - self.prompt_tokens) <= self.prompt_tokens // 100
        cached = answer.cached_tokens and not self.one_prompt
        if not alike or cached or answer.new_tokens != self.new_tokens:
            raise SystemExit(
                f"{self.name} should take {self.prompt_tokens} prompt tokens, none cached, and "
                f"make {self.new_tokens}; {engine} took {answer.prompt_tokens}, "
                f"{answer.cached_tokens} cached, and made {answer.new_tokens}"
            )


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("image", "image", "answer", 0, new_tokens=16).with_photos(PHOTO),
        Workload("prefill", "text", "prefill", prompt_tokens=512, new_tokens=1),
        Workload("decode", "text", "decode", prompt_tokens=32, new_tokens=128),
        Workload("decode-4k", "text", "decode", prompt_tokens=4096, new_tokens=128),
        Workload("streams", "text", "throughput", prompt_tokens=32, new_tokens=128, streams=8),
        Workload("wide-prefill", "wide", "prefill", prompt_tokens=512, new_tokens=1),
        Workload("wide-decode", "wide", "decode", prompt_tokens=12, new_tokens=48),
        Workload("wide-streams", "wide", "throughput", prompt_tokens=12, new_tokens=48, streams=8),
    )
}


def _text(tokens: int, rng: random.Random) -> str:
    opening = _OPENING.split()
    return " ".join(rng.choices(_FILLER.split(), k=tokens - len(opening)) + opening)


def photo_question(seed: int, photos: tuple[Photo, ...] = (PHOTO,)) -> list[dict[str, Any]]:
    rng = np.random.default_rng(seed)
    parts: list[dict[str, Any]] = [
        {"type": "image_url", "image_url": {"url": _data_url(photo, rng)}} for photo in photos
    ]
    parts.append({"type": "text", "text": "What animal is this?"})
    return [{"role": "user", "content": parts}]


def _data_url(photo: Photo, rng: np.random.Generator) -> str:
    with Image.open(str(files("skimage") / "data" / "chelsea.png")) as cat:
        pixels = np.asarray(cat.convert("RGB").resize((photo.width, photo.height)))
    # Faint noise all over makes every tile new to an encoder cache.
    noisy = pixels + rng.integers(-4, 5, pixels.shape)
    jpeg = io.BytesIO()
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
