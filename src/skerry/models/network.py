"""From a checkpoint to the network of its family."""

from dataclasses import dataclass
from typing import Protocol

from skerry.backends.ops import Ops, Tensor
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.models.idefics3.network import Idefics3Encoder
from skerry.models.llama import Decoder
from skerry.request import Pixels


class Encoder(Protocol):
    def encode(self, pixels: Pixels) -> Tensor:
        """A new tensor with the decoder's input for each position of a span."""


@dataclass(frozen=True)
class Network:
    decoder: Decoder
    encoder: Encoder | None


def load_network(ops: Ops, checkpoint: Checkpoint, max_rows: int) -> Network:
    config, weights = checkpoint.config, checkpoint.weights()
    decoder = Decoder(ops, config.decoder, weights.under("decoder"), max_rows)
    encoder = None
    if config.vision:
        encoder = Idefics3Encoder(ops, config.vision, config.decoder.width, weights)
    weights.check_all_taken()
    return Network(decoder, encoder)
