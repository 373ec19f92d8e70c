"""Text to token ids, where only the template's control tokens count as such.

A message is shielded before it goes into the template, so that what comes out holds no control
token but the template's own. Those are then swapped for secret aliases, the only spellings that
the tokenizer matches, and the shield comes off. The whole prompt is still tokenised in one call,
which matters: how a piece of text splits depends on what lies before it.
"""

import itertools
import re
import secrets
from collections.abc import Iterable

from tokenizers import AddedToken, models

from skerry.chat.costs import PIECE_CHARACTERS
from skerry.chat.limits import MAX_PARTS
from skerry.checkpoints.vocabulary import Vocabulary

_NEVER = "(?!)"


class PromptTokenizer:
    """Takes over the vocabulary's tokenizer."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        controls = vocabulary.control_tokens
        self.control_ids = {added.content: token for token, added in controls.items()}
        self._longest_token = max(map(len, vocabulary.token_bytes))
        self._counts: dict[int, int] = {}  # by a text's hash, so that no text is kept

        # Digits pass unchanged through a template's filters: trim, capitalize, tojson.
        self._shield = str(10**30 + secrets.randbelow(10**30))
        self._shielded = re.compile(self._shield + r"([0-9]{7})")
        spellings = sorted(self.control_ids)
        self._control = re.compile(_any_of(spellings) if spellings else _NEVER)
        # A text that ends partway through a control token could be completed by the next one.
        typed = _any_of(spellings, or_cut_short=r"\s*+\Z") if spellings else _NEVER
        self._typed_control = re.compile(rf"(?={typed})(?s:.)")

        secret = secrets.token_hex(16)
        self._aliases = {added.content: f"\0{secret}{token}\0" for token, added in controls.items()}
        self._tokenizer = vocabulary.tokenizer
        if isinstance(self._tokenizer.model, models.BPE | models.Unigram):
            # Its cache of words is bounded by their number, not their size.
            self._tokenizer.model._resize_cache(0)
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.add_tokens(
            [
                AddedToken(
                    self._aliases[added.content],
                    lstrip=added.lstrip,
                    rstrip=added.rstrip,
                    normalized=False,
                )
                for added in controls.values()
            ]
        )
        self._unalias = {
            self._tokenizer.token_to_id(alias): self.control_ids[spelling]
            for spelling, alias in self._aliases.items()
        }

    def shield(self, text: str) -> str:
        """Hides the first character of each control token, so that it is encoded as text."""
        return self._typed_control.sub(lambda first: f"{self._shield}{ord(first[0]):07}", text)

    def unshield(self, text: str) -> str:
        return self._shielded.sub(lambda code: chr(int(code[1])), text)

    def fewest_tokens(self, characters: int) -> int:
        """A lower bound that costs nothing."""
        return characters // self._longest_token

    def count(self, text: str, enough: int) -> int:
        """Nearly the tokens in plain text, up to `enough`, in little memory whatever its length.

        Counts are remembered, since a conversation comes back whole with every turn.
        """
        total = self._counts.get(hash(text))
        if total is None:
            total = 0
            for start in range(0, len(text), PIECE_CHARACTERS):
                piece = text[start : start + PIECE_CHARACTERS].encode(errors="replace").decode()
                total += len(self._ids(piece))
                if total >= enough:
                    return enough
            if len(self._counts) >= MAX_PARTS:
                self._counts.clear()
            self._counts[hash(text)] = total
        return min(total, enough)

    def encode(self, text: str) -> list[int]:
        text = self.unshield(self._control.sub(lambda control: self._aliases[control[0]], text))
        return [self._unalias.get(token, token) for token in self._ids(text)]

    def _ids(self, text: str) -> list[int]:
        # Only the batch calls let other threads run meanwhile.
        (encoding,) = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)
        ids: list[int] = encoding.ids
        return ids


def _any_of(words: Iterable[str], or_cut_short: str = "", *, begun: bool = False) -> str:
    """A pattern for the longest of some sorted words. It is a trie, as there can be a thousand."""
    branches, may_end = [], False
    for first, group in itertools.groupby(words, key=lambda word: word[:1]):
        if first:
            rest = _any_of((word[1:] for word in group), or_cut_short, begun=True)
            branches.append(re.escape(first) + rest)
        else:
            may_end = True
    if may_end:
        branches.append("")
    elif begun and or_cut_short:
        branches.append(or_cut_short)
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
