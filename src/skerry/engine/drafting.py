"""Guesses at a stream's next tokens: what followed the same few tokens earlier in it.

A guess only ever saves steps, or wastes rows. Nothing here can change an answer.
"""

from array import array

from skerry.engine.sequence import Sequence

_GRAM = 3  # tokens that must match
_LONGEST_MATCH = 24  # a new match is followed back only this far
_SLOTS_PER_TOKEN = 4
_MANY_TOKENS = 48  # that came at once are only indexed, not matched

# The chance that a match goes on for one more token, by its length: 3, 4 to 7, 8 to 15, and more.
# Each stream starts from these and learns its own from all its matches, drafted or not.
_FIRST_CHANCES = (0.4, 0.6, 0.85, 0.95)
_LEARNING_RATE = 0.1

# A step's fixed cost, in rows. It is nearer 20 for a small model, but a large one on a slow
# processor must not lose either.
_STEP_COST = 2

Draft = tuple[int, ...]


def bytes_per_token(draft_rows: int) -> int:
    """What drafting takes at most, for each token of the context window."""
    index = 4 * _SLOTS_PER_TOKEN + 5  # an array grows by a sixteenth
    return _most_streams(draft_rows) * index


def _most_streams(draft_rows: int) -> int:
    return draft_rows // 2


def _band(matched: int) -> int:
    return min(matched.bit_length() - _GRAM.bit_length(), len(_FIRST_CHANCES) - 1)


class Drafter:
    """Only the streams that it last drafted for have an index, so there are never many."""

    def __init__(self) -> None:
        self._matchers: dict[Sequence, _Matcher] = {}

    def draft(self, streams: list[Sequence], rows: int, page_size: int) -> list[Draft]:
        """A draft for each stream, for a step of at most this many rows.

        A draft ends with the page that its stream is on, so it takes no page from anyone.
        """
        if len(streams) > _most_streams(rows):
            return [()] * len(streams)
        if list(self._matchers) != streams:
            for gone in self._matchers.keys() - streams:  # first, to stay within the plan
                self.forget(gone)
            self._matchers = {s: self._matchers.get(s) or _Matcher(s) for s in streams}
        # A row pays if it is likelier to give a token than the step's other rows are, for its cost.
        least_chance = len(streams) / (len(streams) + _STEP_COST)
        spare = rows - len(streams)
        drafts = []
        for stream, matcher in self._matchers.items():
            length = len(stream.tokens)
            matcher.follow(stream.tokens)
            most = min(spare, -length % page_size, stream.longest - length - 1)
            drafts.append(matcher.guess(most, least_chance))
            spare -= len(drafts[-1])
        return drafts

    def forget(self, sequence: Sequence) -> None:
        self._matchers.pop(sequence, None)


class _Matcher:
    """One stream's latest match, and a hash table of where each n-gram last ended."""

    def __init__(self, sequence: Sequence) -> None:
        self._tokens = sequence.tokens[:]
        for span in sequence.spans:  # negative and all different, so that they match nothing
            self._tokens[span.offset : span.end] = array("i", range(-span.end, -span.offset))
        self._ends = array("i", [0]) * (_SLOTS_PER_TOKEN * max(sequence.longest, 1) + 1)
        self._source = 0  # where the token that is expected next stands
        self._matched = 0  # tokens before it that equal the stream's last
        self._chances = list(_FIRST_CHANCES)
        self._index(_GRAM)

    def follow(self, tokens: "array[int]") -> None:
        """Takes in the tokens that have been drawn since the last call."""
        own = self._tokens
        new = tokens[len(own) :]
        if len(new) >= _MANY_TOKENS:
            own.extend(new)
            self._index(len(own) - len(new) + 1)
            return
        for token in new:
            own.append(token)
            if self._matched:
                kept = own[self._source] == token
                band = _band(self._matched)
                self._chances[band] += _LEARNING_RATE * (kept - self._chances[band])
                self._source += 1
                self._matched = self._matched + 1 if kept else 0
            self._look_up()

    def guess(self, most: int, least_chance: float) -> Draft:
        """As many tokens as are all right with at least this chance."""
        if not self._matched:
            return ()
        draft = []
        own, chance = self._tokens, 1.0
        for ahead in range(most):
            chance *= self._chances[_band(self._matched + ahead)]
            # A source that runs into the stream's end is a loop, and goes round again.
            token = own[self._source + ahead % (len(own) - self._source)]
            if chance < least_chance or token < 0:
                break
            draft.append(token)
        return tuple(draft)

    def _index(self, first_end: int) -> None:
        """Enters the n-grams that end here or later, and starts a new match."""
        own = self._tokens
        for end in range(max(first_end, _GRAM), len(own)):
            self._ends[self._slot(own[end - 3], own[end - 2], own[end - 1])] = end
        self._matched = 0
        self._look_up()

    def _look_up(self) -> None:
        """Enters the last n-gram, and moves to where it stood before if more matches there."""
        own, end = self._tokens, len(self._tokens)
        if end < _GRAM:
            return
        slot = self._slot(own[-3], own[-2], own[-1])
        source, self._ends[slot] = self._ends[slot], end
        if source == self._source and self._matched:
            return
        matched, most = 0, min(source, _LONGEST_MATCH)
        while matched < most and own[source - 1 - matched] == own[-1 - matched]:
            matched += 1
        if matched >= _GRAM and matched > self._matched:
            self._source, self._matched = source, matched

    def _slot(self, first: int, second: int, third: int) -> int:
        return (first * 2_654_435_761 + second * 40_499 + third) % len(self._ends)
