"""What is drafted, and what that takes."""

import random
import tracemalloc
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skerry.engine import drafting
from skerry.engine.drafting import Drafter
from skerry.engine.sequence import Sequence
from skerry.request import Span

ROWS, PAGE = 16, 32
TEXT = list(range(100, 200))


def stream(tokens, spans=(), room=1000):
    return Sequence(array("i", tokens), spans, len(tokens) + room)


def draft(sequence, drafter=None):
    (drafted,) = (drafter or Drafter()).draft([sequence], ROWS, PAGE)
    return list(drafted)


def generate(prompt, output):
    """The steps that this output takes, and the rows that are wasted."""
    sequence, drafter = stream(prompt, room=len(output)), Drafter()
    steps = wasted = 0
    while len(sequence.tokens) < sequence.longest:
        drafted = draft(sequence, drafter)
        steps, wasted = steps + 1, wasted + len(drafted)
        for guess in (*drafted, None):
            sequence.tokens.append(output[len(sequence.tokens) - len(prompt)])
            if sequence.tokens[-1] != guess:
                break
            wasted -= 1
    return steps, wasted


def test_a_longer_match_gets_a_longer_draft():
    drafts = [draft(stream([*TEXT, *range(29 - n), *TEXT[:n]])) for n in (2, 3, 8, 24)]
    assert drafts[0] == [] and drafts[1] == TEXT[3:4] and drafts[3] == TEXT[24:39]
    assert 1 < len(drafts[2]) < 15


def test_an_edit_takes_few_steps():
    edited = [*TEXT[:30], 1, 2, *TEXT[31:70], *TEXT[75:]]
    steps, wasted = generate(TEXT, edited)
    assert steps < len(edited) / 3 and wasted < 2 * ROWS


def test_a_loop_is_drafted_round_and_round():
    assert draft(stream([1, 2, 3] * 11)) == [1, 2, 3] * 5


def test_matches_that_keep_breaking_stop_being_drafted(monkeypatch):
    rng = random.Random(0)
    tokens = [rng.randrange(6) for _ in range(2500)]
    _, wasted = generate(tokens[:500], tokens[500:])
    monkeypatch.setattr(drafting, "_LEARNING_RATE", 0)
    _, without_learning = generate(tokens[:500], tokens[500:])
    assert wasted < without_learning / 10


@pytest.mark.parametrize(("extra", "room", "length"), [(29, 99, 15), (26, 99, 2), (28, 99, 0)])
def test_a_draft_ends_with_its_page(extra, room, length):
    assert len(draft(stream(TEXT + TEXT[:extra], room=room))) == length


@pytest.mark.parametrize("room", [1, 2, 5])
def test_a_draft_and_the_draw_after_it_fit_in_max_tokens(room):
    assert len(draft(stream(TEXT + TEXT[:29], room=room))) == room - 1


def test_media_are_never_drafted_or_matched():
    assert draft(stream(TEXT + TEXT[:29], (Span(31, 5, b"", 1),))) == TEXT[29:31]
    assert draft(stream(TEXT + TEXT[:29], (Span(20, 7, b"", 1),))) == []
    fillers = [9] * 8 + [1, 2, 3] + [9] * 8 + [1]
    assert draft(stream(fillers, (Span(0, 8, b"", 1), Span(11, 8, b"", 1)))) == []


def test_more_streams_get_less():
    def rows(count):
        streams = [stream([*TEXT, *range(25), *TEXT[:4]]) for _ in range(count)]
        return [len(drafted) for drafted in Drafter().draft(streams, ROWS, PAGE)]

    assert rows(1)[0] > rows(2)[0] > 0 and rows(8) == [0] * 8
    copies = [stream(TEXT + TEXT[:29]) for _ in range(9)]
    assert sum(map(len, Drafter().draft(copies[:4], ROWS, PAGE))) == ROWS - 4
    assert not any(Drafter().draft(copies, ROWS, PAGE))


@given(st.integers(1, 40), st.integers(0, 80))
def test_tokens_drawn_while_nothing_was_drafted_are_found(prompt, unseen):
    sequence, drafter = stream(TEXT[:prompt]), Drafter()
    draft(sequence, drafter)
    sequence.tokens.extend(TEXT[prompt:])
    sequence.tokens.extend(range(19))
    draft(sequence, drafter)
    sequence.tokens.extend(TEXT[unseen : unseen + 10])
    assert draft(sequence, drafter)[:2] == TEXT[unseen + 10 : unseen + 12]


def test_many_long_choices_stay_within_the_plan():
    window, drafter = 10_000, Drafter()
    tokens = array("i", range(window - 10))
    choices = [Sequence(tokens, (), window) for _ in range(128)]
    tracemalloc.start()
    try:
        for streams in (choices, choices[:8], choices[4:12], choices[:32], choices[120:]):
            drafter.draft(streams, ROWS, PAGE)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    planned = window * drafting.bytes_per_token(ROWS)
    assert planned / 2 < peak <= planned
