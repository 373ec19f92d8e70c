"""The engine: submissions in, tokens out, a step at a time."""

from array import array
from dataclasses import dataclass

from skerry.backends.cpu._kernels import Context
from skerry.backends.cpu.isa import chosen_isa
from skerry.engine.runner import Runner
from skerry.engine.sampler import Sampler
from skerry.engine.scheduler import Limits, Scheduler
from skerry.engine.sequence import Sequence
from skerry.request import Pixels, Sampled, Submission


@dataclass(frozen=True)
class _Choice:
    sampler: Sampler
    media: dict[bytes, Pixels]


class Engine:
    def __init__(self, runner: Runner, limits: Limits) -> None:
        self.scheduler = Scheduler(limits)
        self.encoded = 0  # spans that went through the encoder
        self._runner = runner
        self._sampling_kernels = Context(chosen_isa(), 1)
        self._sequences: dict[tuple[int, int], Sequence] = {}  # by request and choice
        self._choices: dict[Sequence, _Choice] = {}

    @property
    def busy(self) -> bool:
        return bool(self._sequences)

    def submit(self, submission: Submission) -> None:
        prompt = submission.prompt
        for choice, output in submission.outputs.items():
            sequence = Sequence(array("i", prompt.tokens + output), prompt.spans)
            sampler = Sampler(self._sampling_kernels, submission, choice)
            self._sequences[submission.request, choice] = sequence
            self._choices[sequence] = _Choice(sampler, prompt.media)
            self.scheduler.add(sequence)

    def cancel(self, request: int, choice: int) -> None:
        """A choice that has already finished is no error: the two can cross in the pipe."""
        if sequence := self._sequences.pop((request, choice), None):
            del self._choices[sequence]
            self.scheduler.remove(sequence)
            self._free_memory()

    def step(self) -> list[Sampled]:
        step = self.scheduler.schedule()
        for sequence, span in step.encode:
            self._runner.encode(span.digest, self._choices[sequence].media[span.digest])
            self.encoded += 1
        logits = self._runner.run(step.chunks)
        self.scheduler.commit(step)

        tokens = []
        sampling = [chunk.sequence for chunk in step.chunks if chunk.samples]
        for sequence, row in zip(sampling, logits, strict=True):
            sampled = self._choices[sequence].sampler.draw(row, sequence.cached_tokens or 0)
            sequence.tokens.append(sampled.token)
            tokens.append(sampled)
            if sampled.finish:
                self.cancel(sampled.request, sampled.choice)
        self._free_memory()
        return tokens

    def _free_memory(self) -> None:
        self._runner.forget(self.scheduler.evict_encoded(), self.scheduler.pool.take_emptied())
