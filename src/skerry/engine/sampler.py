"""From logits to a token. A draw depends only on the settings, the prompt and the output so far."""

import hashlib
import struct
from collections import Counter

import numpy as np

from skerry.backends.cpu._kernels import Context
from skerry.backends.ops import Floats, Indices
from skerry.request import FinishReason, Sampled, Submission


class Sampler:
    """The sampling state of one choice."""

    def __init__(
        self, kernels: Context, submission: Submission, choice: int, prompt_tokens: Indices
    ) -> None:
        settings = submission.settings
        self._kernels = kernels
        self._settings = settings
        self._request = submission.request
        self._choice = choice
        self._drawn = len(submission.outputs[choice])
        self._counts = Counter(submission.outputs[choice])
        self._prompt_tokens = prompt_tokens
        self._biased = np.fromiter(settings.logit_bias, np.intp)
        self._biases = np.fromiter(settings.logit_bias.values(), np.float32)

    def draw(self, logits: Floats, cached_tokens: int) -> Sampled:
        settings, kernels = self._settings, self._kernels
        token = kernels.sample(
            self._adjusted(logits),
            settings.temperature,
            min(settings.top_k, len(logits)),
            settings.top_p,
            settings.min_p,
            self._uniform(),
        )
        self._counts[token] += 1
        self._drawn += 1
        drawn = (self._request, self._choice, token, cached_tokens, self._finish(token))
        if settings.top_logprobs is None:
            return Sampled(*drawn)
        total = kernels.log_sum_exp(logits)
        likeliest = kernels.top_tokens(logits, settings.top_logprobs)
        top = tuple((other, float(logits[other]) - total) for other in likeliest)
        return Sampled(*drawn, float(logits[token]) - total, top)

    def _adjusted(self, raw: Floats) -> Floats:
        """The repetition penalty counts the prompt too, as in transformers; OpenAI's two don't."""
        settings = self._settings
        logits = raw.copy()
        if settings.repetition_penalty != 1:
            seen = np.concatenate([self._prompt_tokens, np.fromiter(self._counts, np.int32)])
            penalty = max(settings.repetition_penalty, 1e-30)  # any less overflows float32
            logits[seen] = np.where(raw[seen] > 0, raw[seen] / penalty, raw[seen] * penalty)
        if settings.presence_penalty or settings.frequency_penalty:
            counts = np.fromiter(self._counts.values(), np.float32)
            penalties = settings.presence_penalty + settings.frequency_penalty * counts
            logits[np.fromiter(self._counts, np.intp)] -= penalties
        if settings.logit_bias:
            logits[self._biased] += self._biases
        if self._drawn < settings.min_tokens:
            logits[list(settings.stop_tokens)] = -np.inf
        return logits

    def _uniform(self) -> float:
        """Counter-based, so a choice that is submitted again goes on exactly as it would have."""
        counter = struct.pack("<QQQ", self._settings.seed, self._choice, self._drawn)
        bits = int.from_bytes(hashlib.blake2b(counter, digest_size=8).digest(), "little")
        return (bits >> 11) / 2**53

    def _finish(self, token: int) -> FinishReason | None:
        if token in self._settings.stop_tokens:
            return "stop"
        return "length" if self._drawn >= self._settings.max_tokens else None
