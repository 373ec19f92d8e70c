"""One choice of a reply, in each route's own shape."""

from collections import defaultdict
from collections.abc import Sequence

from skerry.request import FinishReason, Logprob

Json = dict[str, object]

_IMPOSSIBLE = -9999.0  # OpenAI's stand-in for minus infinity, which JSON can't hold


class ChatChoices:
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    piece_object = "chat.completion.chunk"

    def __init__(self, *, with_logprobs: bool) -> None:
        self._with_logprobs = with_logprobs

    def whole(
        self, index: int, text: str, logprobs: Sequence[Logprob], reason: FinishReason | None
    ) -> Json:
        return {
            "index": index,
            "message": {"role": "assistant", "content": text, "refusal": None},
            "logprobs": self._logprobs(logprobs) if self._with_logprobs else None,
            "finish_reason": reason,
        }

    def piece(
        self, index: int, text: str, logprobs: Sequence[Logprob], reason: FinishReason | None
    ) -> Json:
        delta = {} if reason else {"content": text}
        return {
            "index": index,
            "delta": delta,
            "logprobs": self._logprobs(logprobs) if logprobs else None,
            "finish_reason": reason,
        }

    def opening(self, index: int) -> Json | None:
        delta = {"role": "assistant", "content": ""}
        return {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}

    def _logprobs(self, logprobs: Sequence[Logprob]) -> Json:
        content = [
            _entry(chosen) | {"top_logprobs": [_entry(other) for other in chosen.top]}
            for chosen in logprobs
        ]
        return {"content": content, "refusal": None}


class CompletionChoices:
    id_prefix = "cmpl"
    whole_object = piece_object = "text_completion"

    def __init__(self, prompt_length: int, *, with_logprobs: bool) -> None:
        self._with_logprobs = with_logprobs
        self._offsets: defaultdict[int, int] = defaultdict(lambda: prompt_length)

    def whole(
        self, index: int, text: str, logprobs: Sequence[Logprob], reason: FinishReason | None
    ) -> Json:
        return {
            "index": index,
            "text": text,
            "logprobs": self._logprobs(index, logprobs) if self._with_logprobs else None,
            "finish_reason": reason,
        }

    piece = whole

    def opening(self, index: int) -> Json | None:
        return None

    def _logprobs(self, index: int, logprobs: Sequence[Logprob]) -> Json:
        offsets = []
        for chosen in logprobs:
            offsets.append(self._offsets[index])
            self._offsets[index] += _characters_begun(chosen.token)
        return {
            "tokens": [_spelling(chosen) for chosen in logprobs],
            "token_logprobs": [_finite(chosen) for chosen in logprobs],
            "top_logprobs": [
                {_spelling(each): _finite(each) for each in (*chosen.top, chosen)}
                for chosen in logprobs
            ],
            "text_offset": offsets,
        }


Choices = ChatChoices | CompletionChoices


def _entry(entry: Logprob) -> Json:
    return {"token": _spelling(entry), "logprob": _finite(entry), "bytes": list(entry.token)}


def _spelling(entry: Logprob) -> str:
    return entry.token.decode(errors="backslashreplace")


def _finite(entry: Logprob) -> float:
    return entry.logprob if entry.logprob > _IMPOSSIBLE else _IMPOSSIBLE


def _characters_begun(utf8: bytes) -> int:
    return sum(byte & 0xC0 != 0x80 for byte in utf8)
