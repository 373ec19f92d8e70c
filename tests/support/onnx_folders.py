"""ONNX folders: from the GenAI model builder, and hand-written in Olive's layout."""

import os
from array import array

import numpy as np
import torch
from benchmarks.full_size.mistral_onnx import write_tokenizer
from benchmarks.full_size.olive_graph import BLOCK, Sizes, write_graph

from skerry.checkpoints.checkpoint import Checkpoint
from skerry.engine.loading import open_loader
from skerry.engine.plan import FrontNeeds
from skerry.engine.sequence import Sequence
from skerry.options import ModelOptions
from support import tiny

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SIZES = Sizes(
    vocab=tiny.VOCAB,
    width=128,
    mlp_width=384,
    layers=2,
    heads=4,
    kv_heads=2,
    head_size=32,
    context=1024,
)
FRONT = FrontNeeds(resident=0, least=20 * 10**6, wanted=20 * 10**6, per_token=0)


def small_model(family="mistral", **fields):
    shape = {
        "hidden_size": SIZES.width,
        "intermediate_size": SIZES.mlp_width,
        "num_hidden_layers": SIZES.layers,
        "num_attention_heads": SIZES.heads,
        "head_dim": SIZES.head_size,
        "rms_norm_eps": SIZES.eps,
        "rope_theta": SIZES.theta,
        "sliding_window": None,
    }
    return tiny.text_model(family, **shape | fields)


def save_for_builder(model, folder):
    """Its matrices are first rounded to values that the builder's int4 holds exactly."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            blocks = module.weight.data.view(-1, 32)
            step = 2 ** torch.log2(blocks.std() / 3).round()
            blocks.copy_((blocks / step).round().clamp(-7, 7) * step)
            extremes = blocks.abs().argmax(1, keepdim=True)  # each sets its block's scale
            blocks.scatter_(1, extremes, 8 * step * blocks.gather(1, extremes).sign())
    tiny.save(model, folder)
    write_tokenizer(folder, model.config.vocab_size)
    return folder


def build(source, folder, provider, *options):
    from onnxruntime_genai.models import builder

    folder.mkdir(exist_ok=True)
    arguments = (None, str(source), str(folder), "int4", provider, str(folder / "cache"))
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, list(options)))
    return folder


def write_olive(model, folder):
    """Afterwards the model holds exactly the weights that the graph stands for."""
    write_graph(folder, SIZES, _Quantiser(model))
    write_tokenizer(folder, SIZES.vocab)
    return folder


class _Quantiser:
    def __init__(self, model):
        self._weights = {name: each.detach().numpy() for name, each in model.named_parameters()}
        self._input_scales = {}

    def floats(self, name, *shape):
        weight = self._weights[f"{name}.weight"]
        weight[:] = weight.astype(np.float16)
        return weight

    def input_scales(self, name, inputs):
        scales = np.random.default_rng(inputs).uniform(0.5, 2, inputs).astype(np.float16)
        return self._input_scales.setdefault(name, scales)

    def quantised(self, name, outputs, inputs):
        weight, input_scales = self._weights[f"{name}.weight"], self._input_scales.get(name, 1)
        blocks = (weight / input_scales).reshape(outputs, -1, BLOCK)
        low = blocks.min(2, keepdims=True)
        scales = ((blocks.max(2, keepdims=True) - low) / 15).astype(np.float16)
        zeros = np.round(-low / scales)
        levels = np.clip(np.round(blocks / scales) + zeros, 0, 15)
        weight[:] = ((levels - zeros) * scales).reshape(weight.shape) * input_scales
        return _nibbles(levels), scales.ravel(), _nibbles(zeros[..., 0]).ravel()


def _nibbles(values):
    if values.shape[-1] % 2:
        values = np.concatenate([values, values[..., :1]], -1)
    return (values[..., 0::2] + 16 * values[..., 1::2]).astype(np.uint8)


class NoWeights:
    """For a graph that is only planned for. Its file of weights is one hole."""

    def floats(self, name, *shape):
        return np.broadcast_to(np.float16(0), shape)

    def input_scales(self, name, inputs):
        return np.ones(inputs)

    def quantised(self, name, outputs, inputs):
        blocks, byte = inputs // BLOCK, np.uint8(0)
        return (
            np.broadcast_to(byte, (outputs, blocks, BLOCK // 2)),
            self.floats(name, outputs * blocks),
            np.broadcast_to(byte, outputs * blocks // 2),
        )


def planned(folder, **options):
    loader = open_loader(Checkpoint.open(folder), ModelOptions(**options))
    return loader, loader.plan(FRONT)


def engine(folder, **options):
    """In this process, on the CPU provider."""
    loader, plan = planned(folder, **{"device": "cpu", "threads": 1} | options)
    return loader.load(plan, None)


def teacher_forced(engine, prompt, answer):
    """The logits before each token of the answer, and how much of the prompt was cached."""
    scheduler, sequence, rows = engine.scheduler, Sequence(array("i", prompt)), []
    scheduler.add(sequence)
    while len(rows) < len(answer):
        step = scheduler.schedule()
        logits = engine._runner.run(step.chunks)
        scheduler.commit(step)
        if len(logits):
            sequence.tokens.append(answer[len(rows)])
            rows.append(logits[0])
    scheduler.remove(sequence)
    return np.stack(rows), sequence.cached_tokens
