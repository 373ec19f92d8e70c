"""From a checkpoint to the network of its family."""

from dataclasses import dataclass
from typing import Any

from skerry.backends.ops import Ops
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.models.llama import Decoder
from skerry.models.media import Encoder
from skerry.request import Media, Pixels, Samples


@dataclass(frozen=True)
class Network:
    decoder: Decoder
    encoders: dict[type[Media], Encoder[Any]]


def load_network(ops: Ops, checkpoint: Checkpoint, max_rows: int) -> Network:
    config, weights = checkpoint.config, checkpoint.weights()
    width = config.decoder.width
    decoder = Decoder(ops, config.decoder, weights.under("decoder"), max_rows)
    encoders: dict[type[Media], Encoder[Any]] = {}
    match config.family:
        case "idefics3":
            from skerry.models.idefics3.network import Idefics3Encoder

            encoders[Pixels] = Idefics3Encoder(ops, config.vision, width, weights)
        case "llava":
            from skerry.models.llava.network import LlavaEncoder

            encoders[Pixels] = LlavaEncoder(ops, config.vision, width, weights)
        case "minicpmo":
            from skerry.models.minicpmo.network import MiniCpmEncoder

            encoders[Pixels] = MiniCpmEncoder(ops, config.vision, width, weights)
    if config.audio:
        from skerry.models.minicpmo.audio_network import MiniCpmAudioEncoder

        encoders[Samples] = MiniCpmAudioEncoder(ops, config.audio, width, weights)
    weights.check_all_taken()
    return Network(decoder, encoders)
