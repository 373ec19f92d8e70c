"""The Loader for models that run on an Ops backend, with paged keys and values."""

from dataclasses import replace
from functools import partial

import msgspec

from skerry import system
from skerry.backends.choice import open_backend
from skerry.backends.ops import PAGE_SLOTS
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.engine.engine import Engine, MediaSource
from skerry.engine.footprint import Footprint, measure
from skerry.engine.plan import FrontNeeds, Plan, megabytes
from skerry.engine.planner import SHORTEST_WINDOW, Planner
from skerry.engine.runner import PagedRunner
from skerry.engine.scheduler import Limits
from skerry.errors import ModelError
from skerry.models.network import load_network
from skerry.options import ModelOptions, Quantize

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
_LOWER: Quantize = "q4_k"
_FREE_SHARE = 0.95  # the system needs some too
_WORKER_GROWTH = 4 * 10**6  # code that has not run yet, and Python's own heap
_MEASURING_NOISE = 5 * 10**6  # so that an option which is said to fit does so at the next start


class PagedLoader:
    def __init__(self, checkpoint: Checkpoint, options: ModelOptions) -> None:
        self._checkpoint = checkpoint
        self._options = options
        self._ops = open_backend(options)
        self._step = replace(_STEP, sequences=options.parallel or _STEP.sequences)

    @property
    def description(self) -> str:
        return self._ops.description

    def progress(self) -> int:
        return self._ops.progress()

    def plan(self, front: FrontNeeds) -> Plan:
        options, most = self._options, self._checkpoint.config.decoder.context_length
        if (options.ctx_size or 0) > most:
            raise ModelError(f"--ctx-size is {options.ctx_size}, but the model reads {most} tokens")
        in_use = system.private_memory()
        free = int(system.free_memory() * _FREE_SHARE) + in_use + front.resident
        planner = Planner(
            budget=min(options.memory_limit or free, free),
            limited=options.memory_limit is not None and options.memory_limit <= free,
            front=front,
            worker=in_use + _WORKER_GROWTH,
            footprint=measure(self._checkpoint, self._ops.costs, self._step),
            limits=self._step,
        )
        window = options.ctx_size or planner.default_window(most)
        plan = partial(msgspec.structs.replace, quantize=options.quantize)
        if planner.needs(window) <= planner.budget:
            return plan(planner.plan(window))
        if options.quantize == "auto" and options.device != "torch:cpu":
            lower = replace(planner, footprint=self._native_footprint(_LOWER))
            longer = options.ctx_size or lower.default_window(most)
            if lower.needs(longer) <= lower.budget:
                note = (
                    f"The model needs {megabytes(planner.needs(window))} as it is, which does not "
                    f"fit, so its layers are held as {_LOWER}: answers will be a little worse."
                )
                return plan(lower.plan(longer), quantize=_LOWER, notes=(note,))
        raise ModelError(self._refusal(planner, window))

    def load(self, plan: Plan, media: MediaSource) -> Engine:
        if plan.quantize != self._options.quantize:
            self._ops = open_backend(msgspec.structs.replace(self._options, quantize=plan.quantize))
        limits = replace(
            self._step,
            pages=plan.pages,
            idle_pages=plan.idle_pages,
            extra_pages=plan.extra_pages,
            encoder_positions=plan.encoder_positions,
        )
        network = load_network(self._ops, self._checkpoint, limits.step_rows)
        runner = PagedRunner(self._ops, network, limits, self._checkpoint.config.decoder.vocab_size)
        system.trim_heap()
        return Engine(runner, limits, media)

    def _native_footprint(self, quantize: Quantize) -> Footprint:
        options = msgspec.structs.replace(self._options, quantize=quantize, device="auto")
        return measure(self._checkpoint, open_backend(options).costs, self._step)

    def _refusal(self, planner: Planner, window: int) -> str:
        needs = planner.needs(window)
        budget = megabytes(planner.budget)
        fitting = []
        if (shorter := planner.longest_window(window, _MEASURING_NOISE)) >= SHORTEST_WINDOW:
            fitting.append(f"-c {shorter}")
        for quantize in ("q8_0", _LOWER, "q4_0"):
            smaller = replace(planner, footprint=self._native_footprint(quantize))
            if smaller.needs(window) + _MEASURING_NOISE <= planner.budget:
                device = "--device cpu " if self._options.device == "torch:cpu" else ""
                fitting.append(f"{device}--quantize {quantize}")
                break
        enough = needs + _MEASURING_NOISE
        if planner.limited:
            fitting.append(f"--memory-limit {-(-enough // 10**6)}MB")
        else:
            fitting.append(f"{megabytes(enough - planner.budget)} more free memory")
        return (
            f"the model does not fit: with a window of {window} tokens it needs "
            f"{megabytes(needs)}, of which {megabytes(planner.footprint.weights)} are weights, and "
            f"{f'the limit is {budget}' if planner.limited else f'{budget} are free'}. "
            f"It would fit with {', or '.join(fitting)}"
        )
