"""What the front asks of the memory plan, and how it divides what it gets. Sizes are bytes."""

from typing import NamedTuple

from skerry import system
from skerry.chat import costs
from skerry.engine.plan import FrontNeeds, Plan
from skerry.media.files import MAX_FILE_BYTES
from skerry.models.processor import Processor

MB = 10**6

# What serving adds to a process that has only loaded its tokenizer: lazy imports, threads,
# a full queue's connections, and small blocks that the allocator keeps.
_SERVING = 14 * MB
_IMAGE_CODECS = 8 * MB

# Decoding grows by this much before any other share does: enough for a 12-megapixel HEIC.
_DECODING_FIRST = 64 * MB


class Shares(NamedTuple):
    small_bodies: int
    bodies: int
    small_files: int
    files: int
    tokenising: int
    decoding: int
    tiles: int
    replies: int

    @property
    def max_body_bytes(self) -> int:
        return self.bodies // costs.BODY_COPIES


def front_needs(processor: Processor | None) -> FrontNeeds:
    """Call it once the tokenizer is loaded."""
    system.trim_heap()
    return FrontNeeds(
        resident=system.resident_memory() + _SERVING + (_IMAGE_CODECS if processor else 0),
        least=sum(_least(processor)),
        wanted=sum(_wanted(processor)),
        per_token=sum(_per_token(processor)),
    )


def divide(plan: Plan, processor: Processor | None) -> Shares:
    """Beyond a first part for decoding, each goes the same part of the way to what it wants."""
    least, wanted, per_token = _least(processor), _wanted(processor), _per_token(processor)
    shortfall = sum(wanted) - sum(least)
    spare = min(plan.requests - sum(least) - sum(per_token) * plan.context_length, shortfall)
    if processor:
        first = min(spare, _DECODING_FIRST)
        least = least._replace(decoding=least.decoding + first)
        spare, shortfall = spare - first, shortfall - first
    return Shares(
        *(
            low + (high - low) * spare // shortfall + each * plan.context_length
            for low, high, each in zip(least, wanted, per_token, strict=True)
        )
    )


def _least(processor: Processor | None) -> Shares:
    text = Shares(2 * MB, 4 * MB, 0, 0, costs.COUNTING + MB, 0, 0, 4 * MB)
    if processor is None:
        return text
    # Enough for a phone's 12-megapixel JPEG, at half scale.
    decoding = 24 * MB + processor.tiling_bytes((2016, 1512), (4032, 3024))
    return text._replace(bodies=32 * MB, small_files=2 * MB, files=8 * MB, decoding=decoding)


def _wanted(processor: Processor | None) -> Shares:
    text = Shares(8 * MB, 32 * MB, 0, 0, 32 * MB, 0, 0, 256 * MB)
    if processor is None:
        return text
    return text._replace(
        bodies=400 * MB,
        small_files=64 * MB,
        files=MAX_FILE_BYTES,
        decoding=3000 * MB,
        tiles=128 * MB,
    )


def _per_token(processor: Processor | None) -> Shares:
    """With these, a request that fills the window fits, whether with text or with images."""
    tiles = -(-processor.tile_bytes // processor.tile_tokens) if processor else 0
    return Shares(0, 0, 0, 0, costs.tokenising(8, 1), 0, tiles, costs.OUTPUT_TOKEN)
