"""A Mistral folder laid out as Olive exports one for DirectML.

float16 throughout, int4 weights in blocks of 128 with packed zero points, names that say nothing,
residuals as separate nodes, and AWQ's scales in a `Mul` before two of each layer's matrices.
"""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

BLOCK = 128
DATA_FILE = "model.onnx.data"

Array = NDArray[Any]


@dataclass(frozen=True, kw_only=True)
class Sizes:
    vocab: int = 32000
    width: int = 4096
    mlp_width: int = 14336
    layers: int = 32
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    context: int = 32768
    theta: float = 1e6
    eps: float = 1e-5


class Source(Protocol):
    """Weights by their names in transformers."""

    def floats(self, name: str, *shape: int) -> Array: ...

    def input_scales(self, name: str, inputs: int) -> Array: ...

    def quantised(self, name: str, outputs: int, inputs: int) -> tuple[Array, Array, Array]:
        """Packed nibbles, scales and packed zero points, as MatMulNBits takes them."""


def write_graph(folder: Path, sizes: Sizes, source: Source) -> None:
    with (folder / DATA_FILE).open("wb") as data:
        graph = _Builder(sizes, source, data).graph()
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=7), folder / "model.onnx")
    (folder / "genai_config.json").write_text(json.dumps(_config(sizes), indent=4))


class _Builder:
    def __init__(self, sizes: Sizes, source: Source, data: BinaryIO) -> None:
        self._sizes, self._source, self._data = sizes, source, data
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[TensorProto] = []
        self._numbers = itertools.count(1000)

    def graph(self) -> onnx.GraphProto:
        sizes, one = self._sizes, self._inline(np.array([1]))
        exponents = np.arange(0, sizes.head_size, 2) / sizes.head_size
        angles = np.outer(np.arange(sizes.context), sizes.theta**-exponents)
        tables = [self._inline(wave(angles).astype(np.float16)) for wave in (np.cos, np.sin)]
        last = self._node("Sub", self._node("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = self._node(
            "Gather", self._node("Shape", "attention_mask"), self._inline(np.array(1))
        )
        lengths = [self._node("Cast", each, to=TensorProto.INT32) for each in (last, total)]

        table = self._source.floats("model.embed_tokens", sizes.vocab, sizes.width)
        x = self._node("Gather", self._stored(table), "input_ids")
        for layer in range(sizes.layers):
            x = self._node("Add", x, self._attention(layer, x, tables, lengths))
            x = self._node("Add", x, self._mlp(f"model.layers.{layer}", x))
        self._matmul("lm_head", self._norm("model.norm", x), sizes.vocab, sizes.width)
        self._nodes[-1].output[0] = "logits"

        def integers(name: str, length: str) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", length])

        def caches(stem: str, length: str) -> list[onnx.ValueInfoProto]:
            shape: list[str | int] = ["batch", sizes.kv_heads, length, sizes.head_size]
            return [
                helper.make_tensor_value_info(f"{stem}.{layer}.{kind}", TensorProto.FLOAT16, shape)
                for layer in range(sizes.layers)
                for kind in ("key", "value")
            ]

        inputs = [integers("input_ids", "new"), integers("position_ids", "new")]
        inputs += [integers("attention_mask", "total"), *caches("past_key_values", "past")]
        logits = helper.make_tensor_value_info(
            "logits", TensorProto.FLOAT16, ["batch", "new", sizes.vocab]
        )
        outputs = [logits, *caches("present", "present")]
        return helper.make_graph(self._nodes, "main_graph", inputs, outputs, self._initializers)

    def _attention(self, layer: int, x: str, tables: list[str], lengths: list[str]) -> str:
        sizes, stem = self._sizes, f"model.layers.{layer}"
        wide, narrow = sizes.heads * sizes.head_size, sizes.kv_heads * sizes.head_size
        x = self._norm(f"{stem}.input_layernorm", x)
        q, k, v = (
            self._matmul(f"{stem}.self_attn.{letter}_proj", x, outputs, sizes.width)
            for letter, outputs in zip("qkv", (wide, narrow, narrow), strict=True)
        )
        q, k = (self._contrib("RotaryEmbedding", each, "position_ids", *tables) for each in (q, k))
        past = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
        heads = {"num_heads": sizes.heads, "kv_num_heads": sizes.kv_heads}
        mixed = self._contrib("GroupQueryAttention", q, k, v, *past, *lengths, **heads)
        self._nodes[-1].output.extend(f"present.{layer}.{kind}" for kind in ("key", "value"))
        return self._scaled_matmul(f"{stem}.self_attn.o_proj", mixed, sizes.width, wide)

    def _mlp(self, stem: str, x: str) -> str:
        sizes = self._sizes
        x = self._norm(f"{stem}.post_attention_layernorm", x)
        gate, up = (
            self._matmul(f"{stem}.mlp.{name}_proj", x, sizes.mlp_width, sizes.width)
            for name in ("gate", "up")
        )
        hidden = self._node("Mul", self._node("Mul", gate, self._node("Sigmoid", gate)), up)
        return self._scaled_matmul(f"{stem}.mlp.down_proj", hidden, sizes.width, sizes.mlp_width)

    def _norm(self, name: str, x: str) -> str:
        weight = self._stored(self._source.floats(name, self._sizes.width))
        return self._node("SimplifiedLayerNormalization", x, weight, epsilon=self._sizes.eps)

    def _scaled_matmul(self, name: str, x: str, outputs: int, inputs: int) -> str:
        scales = self._source.input_scales(name, inputs).astype(np.float16)
        return self._matmul(name, self._node("Mul", x, self._inline(scales)), outputs, inputs)

    def _matmul(self, name: str, x: str, outputs: int, inputs: int) -> str:
        parts = map(self._stored, self._source.quantised(name, outputs, inputs))
        return self._contrib(
            "MatMulNBits", x, *parts, K=inputs, N=outputs, bits=4, block_size=BLOCK
        )

    def _contrib(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self._node(operator, *inputs, domain="com.microsoft", **attributes)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"onnx::{operator}_{next(self._numbers)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _inline(self, values: Array) -> str:
        self._initializers.append(numpy_helper.from_array(values, f"onnx::{next(self._numbers)}"))
        return self._initializers[-1].name

    def _stored(self, values: Array) -> str:
        values = values if values.dtype == np.uint8 else values.astype(np.float16, copy=False)
        tensor = TensorProto(
            name=f"onnx::{next(self._numbers)}",
            dims=values.shape,
            data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": DATA_FILE, "offset": self._data.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        if any(values.strides):
            values.tofile(self._data)
        else:  # a broadcast zero: a hole in the file, which takes no disk
            self._data.truncate(self._data.seek(values.nbytes, 1))
        self._initializers.append(tensor)
        return tensor.name


def _config(sizes: Sizes) -> dict[str, Any]:
    decoder = {
        "session_options": {"log_id": "onnxruntime-genai", "provider_options": [{"dml": {}}]},
        "filename": "model.onnx",
        "head_size": sizes.head_size,
        "hidden_size": sizes.width,
        "inputs": {
            "input_ids": "input_ids",
            "attention_mask": "attention_mask",
            "position_ids": "position_ids",
            "past_key_names": "past_key_values.%d.key",
            "past_value_names": "past_key_values.%d.value",
        },
        "outputs": {
            "logits": "logits",
            "present_key_names": "present.%d.key",
            "present_value_names": "present.%d.value",
        },
        "num_attention_heads": sizes.heads,
        "num_hidden_layers": sizes.layers,
        "num_key_value_heads": sizes.kv_heads,
    }
    model = {
        "bos_token_id": 1,
        "context_length": sizes.context,
        "decoder": decoder,
        "eos_token_id": 2,
        "pad_token_id": 2,
        "type": "mistral",
        "vocab_size": sizes.vocab,
    }
    search = {
        "do_sample": False,
        "max_length": sizes.context,
        "past_present_share_buffer": True,
        "repetition_penalty": 1.0,
        "temperature": 1.0,
        "top_k": 1,
        "top_p": 1.0,
    }
    return {"model": model, "search": search}
