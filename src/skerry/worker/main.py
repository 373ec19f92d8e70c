"""The worker process. It talks over its standard input and output, and exits when they close."""

import os
import queue
import sys
import threading
from pathlib import Path
from typing import BinaryIO

from skerry.checkpoints.checkpoint import Checkpoint
from skerry.engine.engine import Engine
from skerry.engine.loading import load_engine
from skerry.errors import ModelError
from skerry.worker import wire


class Link:
    """A thread reads, so that the worker ends with the front even in the middle of a long step."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[wire.ToWorker] = queue.SimpleQueue()
        self._output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's print is not a message
        source = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
        threading.Thread(target=self._read, args=(source,), daemon=True).start()

    def send(self, message: wire.ToFront) -> None:
        try:
            self._output.write(wire.frame(message))
            self._output.flush()
        except OSError:
            os._exit(0)

    def _read(self, source: BinaryIO) -> None:
        try:
            while len(header := source.read(wire.LENGTH.size)) == wire.LENGTH.size:
                (length,) = wire.LENGTH.unpack(header)
                self.inbox.put(wire.worker_decoder.decode(source.read(length)))
        finally:
            os._exit(0)


def serve(link: Link, engine: Engine) -> None:
    while True:
        while not engine.busy or not link.inbox.empty():
            apply(link.inbox.get(), engine)
        encoded_before = engine.encoded
        tokens = engine.step()
        link.send(wire.Stepped(tokens, engine.encoded - encoded_before))


def apply(message: wire.ToWorker, engine: Engine) -> None:
    match message:
        case wire.Submit(submission):
            engine.submit(submission)
        case wire.Cancel(request, choices):
            for choice in choices:
                engine.cancel(request, choice)


def main() -> None:
    link = Link()
    load = link.inbox.get()
    assert isinstance(load, wire.Load)
    try:
        loaded = load_engine(Checkpoint.open(Path(os.fsdecode(load.folder))), load.options)
    except ModelError as error:
        link.send(wire.LoadFailed(str(error)))
        return
    link.send(wire.Ready(loaded.context_length, loaded.backend))
    serve(link, loaded.engine)


if __name__ == "__main__":
    main()
