"""Signals rain on the worker of a real server that is streaming to eight clients."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import psutil
import pytest

from support.real import TEXT_MODEL, model_folder
from support.server import serving, wait_until

TOPICS = ["rivers", "bread", "chess", "Mars", "owls", "rust", "jazz", "maps"]


class Clients:
    """Each asks its question over and over."""

    def __init__(self, served):
        self._served = served
        self.chunks = 0
        self.done = threading.Event()

    def ask(self, index):
        stream = self._served.chat(
            f"Write a long essay about {TOPICS[index]}.",
            stream=True,
            max_tokens=100,
            temperature=0.8 * (index % 2),
            seed=index,
            logprobs=True,
            frequency_penalty=0.3,
        )
        pieces = []
        for chunk in stream:
            self.chunks += 1
            (choice,) = chunk.choices
            logprobs = [each.logprob for each in choice.logprobs.content] if choice.logprobs else []
            pieces.append((choice.delta.content, logprobs, choice.finish_reason))
        return pieces

    def keep_asking(self, index):
        replies = []
        while not self.done.is_set():
            replies.append(self.ask(index))
        return replies

    def wait_for_text(self):
        seen = self.chunks
        wait_until(lambda: self.chunks > seen)


@pytest.mark.parametrize(
    ("kills", "stops"), [(4, 1), pytest.param(100, 10, marks=pytest.mark.verify)]
)
def test_every_reply_is_whole_and_equal_to_an_undisturbed_one(tmp_path, kills, stops):
    rng = random.Random(0)
    signals = [signal.SIGKILL] * kills + [signal.SIGSTOP] * stops
    rng.shuffle(signals)
    pauses = {signal.SIGKILL: [], signal.SIGSTOP: []}
    with serving(tmp_path, model_folder(TEXT_MODEL)) as served, ThreadPoolExecutor(8) as threads:
        clients, front, worker = Clients(served), psutil.Process(served.process.pid), served.worker
        undisturbed = list(threads.map(clients.ask, range(8)))
        asking = [threads.submit(clients.keep_asking, index) for index in range(8)]
        try:
            clients.wait_for_text()
            loading = False
            for number, following in zip(signals, [*signals[1:], None], strict=True):
                time.sleep(rng.uniform(0, 0.3))
                sent = time.monotonic()
                worker.send_signal(number)
                (worker,) = wait_until(lambda old=worker: set(front.children()) - {old})
                # Now and then the next kill comes while the new worker is still loading.
                was_loading = loading
                loading = not loading and following == signal.SIGKILL and rng.random() < 0.2
                if not loading:
                    time.sleep(0.1)  # for the old worker's last tokens
                    clients.wait_for_text()
                    if not was_loading:
                        pauses[number].append(time.monotonic() - sent)
        finally:
            clients.done.set()
        replies = [each.result() for each in asking]
        assert served.http.get("/health").status_code == 200

    for expected, of_client in zip(undisturbed, replies, strict=True):
        assert expected[-1][2] in ("stop", "length")
        assert of_client and all(reply == expected for reply in of_client)
    print(f"\n{kills} kills, {stops} stops: {sum(map(len, replies))} replies, all whole and equal")
    for number, times in pauses.items():
        if times:
            print(f"{number.name}: median pause {median(times):.1f} s, most {max(times):.1f} s")


@pytest.mark.parametrize("stopped", [False, True])
def test_killing_the_front_leaves_no_worker(tmp_path, stopped):
    with serving(tmp_path, model_folder(TEXT_MODEL)) as served:
        next(served.chat("Count.", stream=True, max_tokens=4000, extra_body={"ignore_eos": True}))
        if stopped:
            served.worker.suspend()
        served.process.kill()

        def gone():
            try:
                return served.worker.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        assert wait_until(gone, seconds=10)
