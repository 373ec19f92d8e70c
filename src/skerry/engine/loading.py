"""From a checkpoint and options to an engine that is sized for this machine."""

from dataclasses import dataclass

from skerry import system
from skerry.backends.choice import open_backend
from skerry.backends.ops import PAGE_SLOTS
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.engine.engine import Engine
from skerry.engine.runner import PagedRunner
from skerry.engine.scheduler import Limits
from skerry.errors import ModelError
from skerry.models.network import load_network
from skerry.options import ModelOptions

STEP_TOKENS = 512
SHARED_STEP_TOKENS = 128
SEQUENCES = 32


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    context_length: int
    backend: str


def load_engine(checkpoint: Checkpoint, options: ModelOptions) -> Loaded:
    config = checkpoint.config
    window = options.ctx_size or config.decoder.context_length
    if window > config.decoder.context_length:
        raise ModelError(
            f"--ctx-size is {window}, but the model reads {config.decoder.context_length} tokens"
        )
    ops = open_backend(options)
    network = load_network(ops, checkpoint, STEP_TOKENS + SEQUENCES)

    free = system.free_memory()
    page_bytes = ops.page_bytes(network.decoder.attention_shape, len(network.decoder.layers))
    pages = max(free * 8 // 10 // page_bytes, 1)
    limits = Limits(
        page_size=PAGE_SLOTS,
        pages=pages,
        idle_pages=free * 9 // 100 // page_bytes,
        encoder_positions=free // 100 // (4 * config.decoder.width),
        sequences=SEQUENCES,
        step_tokens=STEP_TOKENS,
        shared_step_tokens=SHARED_STEP_TOKENS,
        step_encoder_cost=config.vision.tile_patches if config.vision else 0,
    )
    runner = PagedRunner(ops, network, limits, config.decoder.vocab_size)
    return Loaded(Engine(runner, limits), min(window, pages * PAGE_SLOTS), ops.description)
