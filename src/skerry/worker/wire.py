"""What front and worker say to each other: msgpack messages, each after its length."""

import struct

import msgspec
from msgspec import Struct

from skerry.options import ModelOptions
from skerry.request import Sampled, Submission

LENGTH = struct.Struct("<Q")


class Load(Struct, tag=True):
    folder: bytes  # as the file system spells it
    options: ModelOptions


class Submit(Struct, tag=True):
    submission: Submission


class Cancel(Struct, tag=True):
    request: int
    choices: list[int]


class Ready(Struct, tag=True):
    context_length: int
    backend: str  # for people


class LoadFailed(Struct, tag=True):
    message: str


class Stepped(Struct, tag=True):
    tokens: list[Sampled]
    encoded: int  # pieces of media that went through the encoder


ToWorker = Load | Submit | Cancel
ToFront = Ready | LoadFailed | Stepped

worker_decoder: msgspec.msgpack.Decoder[ToWorker] = msgspec.msgpack.Decoder(ToWorker)
front_decoder: msgspec.msgpack.Decoder[ToFront] = msgspec.msgpack.Decoder(ToFront)
_encoder = msgspec.msgpack.Encoder()


def frame(message: ToWorker | ToFront) -> bytearray:
    data = bytearray(LENGTH.size)
    _encoder.encode_into(message, data, LENGTH.size)
    LENGTH.pack_into(data, 0, len(data) - LENGTH.size)
    return data
