import pytest

from skerry.engine.stats import EngineStats
from skerry.request import Prompt, Sampled, SamplerSettings, Submission
from skerry.worker.outbox import Outbox


class Worker:
    """Steps on a clock of its own. Each token is its step's number."""

    def __init__(self):
        self.now, self.steps, self.messages = 100.0, 0, []
        self.outbox = Outbox(self.messages.append, lambda: self.now)

    def step(self, requests=(0,), seconds=0.01, finish=None, **stats):
        """Returns whether the front has now heard of it."""
        self.now += seconds
        self.steps += 1
        tokens = [Sampled(request, 0, self.steps, finish=finish) for request in requests]
        before = len(self.messages)
        self.outbox.put(tokens, EngineStats(**{"running": len(set(requests))} | stats))
        return len(self.messages) > before


def test_quick_steps_share_a_message_and_none_is_lost():
    worker = Worker()
    for _ in range(100):
        worker.step((0, 0, 1))
    worker.outbox.flush()
    worker.outbox.flush()
    assert [len(message.tokens) // 3 for message in worker.messages] == [1, *[4] * 24, 3]
    sent = [each.token for message in worker.messages for each in message.tokens if each.request]
    assert sent == list(range(1, 101))


@pytest.mark.parametrize(
    "step",
    [
        {"requests": (0, 1)},  # a first token
        {"finish": "stop"},
        {"running": 2},  # a prompt is being read
        {"waiting": 1},
        {"requests": ()},  # idle
        {"seconds": 0.04},
    ],
    ids=str,
)
def test_what_never_waits(step):
    worker = Worker()
    assert [worker.step(), worker.step(), worker.step(**step)] == [True, False, True]
    assert worker.messages[-1].tokens[0].token == 2


@pytest.mark.parametrize(("output", "sent"), [([], False), ([5], True)])
def test_a_resumed_request_never_waits(output, sent):
    worker = Worker()
    worker.outbox.note(Submission(0, Prompt([1]), SamplerSettings(max_tokens=9), {0: output}))
    assert [worker.step(), worker.step()] == [True, sent]
