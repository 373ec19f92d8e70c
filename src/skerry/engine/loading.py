"""From a checkpoint and options to a plan, and from the plan to an engine."""

from dataclasses import replace

import msgspec

from skerry import system
from skerry.backends.choice import open_backend
from skerry.backends.ops import PAGE_SLOTS, Ops
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.engine.engine import Engine, PixelSource
from skerry.engine.footprint import measure
from skerry.engine.plan import FrontNeeds, Plan, megabytes
from skerry.engine.planner import SHORTEST_WINDOW, Planner
from skerry.engine.runner import PagedRunner
from skerry.engine.scheduler import Limits
from skerry.errors import ModelError
from skerry.models.network import load_network
from skerry.options import ModelOptions

_STEP = Limits(
    page_size=PAGE_SLOTS,
    pages=0,
    idle_pages=0,
    encoder_positions=0,
    sequences=32,
    step_tokens=512,
    shared_step_tokens=128,
    step_encoder_cost=0,  # so one tile a step
)
_FREE_SHARE = 0.95  # the system needs some too
_WORKER_GROWTH = 4 * 10**6  # code that has not run yet, and Python's own heap
_MEASURING_NOISE = 5 * 10**6  # so that an option which is said to fit does so at the next start


def plan_memory(checkpoint: Checkpoint, ops: Ops, options: ModelOptions, front: FrontNeeds) -> Plan:
    """Raises ModelError, with the figures and what would fit, if the model does not."""
    config = checkpoint.config
    most = config.decoder.context_length
    if (options.ctx_size or 0) > most:
        raise ModelError(f"--ctx-size is {options.ctx_size}, but the model reads {most} tokens")
    in_use = system.private_memory()
    free = int(system.free_memory() * _FREE_SHARE) + in_use + front.resident
    limited = options.memory_limit is not None and options.memory_limit <= free
    planner = Planner(
        budget=min(options.memory_limit or free, free),
        limited=limited,
        front=front,
        worker=in_use + _WORKER_GROWTH,
        footprint=measure(checkpoint, ops.costs, _STEP),
        limits=_STEP,
        tile_tokens=config.vision.tile_tokens if config.vision else 0,
    )
    window = options.ctx_size or planner.default_window(most)
    if planner.needs(window) > planner.budget:
        raise ModelError(_refusal(checkpoint, options, planner, window))
    return planner.plan(window)


def load_engine(checkpoint: Checkpoint, ops: Ops, plan: Plan, pixels: PixelSource) -> Engine:
    limits = replace(
        _STEP,
        pages=plan.pages,
        idle_pages=plan.idle_pages,
        extra_pages=plan.extra_pages,
        encoder_positions=plan.encoder_positions,
    )
    network = load_network(ops, checkpoint, limits.step_rows)
    runner = PagedRunner(ops, network, limits, checkpoint.config.decoder.vocab_size)
    system.trim_heap()
    return Engine(runner, limits, pixels)


def _refusal(checkpoint: Checkpoint, options: ModelOptions, planner: Planner, window: int) -> str:
    needs = planner.needs(window)
    budget = megabytes(planner.budget)
    fitting = []
    if (shorter := planner.longest_window(window, _MEASURING_NOISE)) >= SHORTEST_WINDOW:
        fitting.append(f"-c {shorter}")
    native = msgspec.structs.replace(options, quantize="auto", device="auto")
    smallest = replace(planner, footprint=measure(checkpoint, open_backend(native).costs, _STEP))
    if smallest.needs(window) + _MEASURING_NOISE <= planner.budget:
        fitting.append(
            ("--device cpu " if options.device == "torch:cpu" else "") + "--quantize q8_0"
        )
    enough = needs + _MEASURING_NOISE
    if planner.limited:
        fitting.append(f"--memory-limit {-(-enough // 10**6)}MB")
    else:
        fitting.append(f"{megabytes(enough - planner.budget)} more free memory")
    return (
        f"the model does not fit: with a window of {window} tokens it needs {megabytes(needs)}, "
        f"of which {megabytes(planner.footprint.weights)} are weights, and "
        f"{f'the limit is {budget}' if planner.limited else f'{budget} are free'}. "
        f"It would fit with {', or '.join(fitting)}"
    )
