"""Dividing a budget, for any sizes."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from skerry.engine.footprint import Footprint
from skerry.engine.plan import FrontNeeds
from skerry.engine.planner import SHORTEST_WINDOW, Planner
from support.engines import LIMITS

MB = 10**6


@st.composite
def planners(draw):
    least, images = draw(st.integers(0, 50)) * MB, draw(st.booleans())
    return Planner(
        budget=draw(st.sampled_from([300, 520, 800, 2000, 24_000])) * MB + draw(st.integers(0, MB)),
        limited=draw(st.booleans()),
        front=FrontNeeds(
            resident=100 * MB,
            least=least,
            wanted=least + draw(st.integers(0, 3000)) * MB,
            per_token=draw(st.sampled_from([0, 12_000])),
        ),
        worker=30 * MB,
        footprint=Footprint(
            weights=draw(st.sampled_from([1, 140, 4000])) * MB,
            working=20 * MB,
            page=draw(st.sampled_from([1000, 770_000, 4_300_000])),
            per_token=draw(st.sampled_from([0, 70_000])),
            encoder_position=2304 * images,
            piece_rows=64 * images,
            frees_pages=draw(st.booleans()),
        ),
        limits=LIMITS,
    )


@given(planners(), st.sampled_from([100, 8192, 32_001]), st.floats(0, 1))
def test_a_plan_stays_in_its_budget_and_serves_its_window(planner, most, borrowed_share):
    window = planner.default_window(most)
    assert min(SHORTEST_WINDOW, most) <= window <= most
    planner = replace(planner, budget=max(planner.budget, planner.needs(window)))
    plan = planner.plan(window)
    assert plan.total <= plan.budget
    assert plan.pages * LIMITS.page_size >= window
    assert planner.front.least <= plan.requests - window * planner.front.per_token
    borrowed = int(plan.requests * borrowed_share)
    assert borrowed + plan.extra_pages_beside(borrowed) * plan.page_bytes <= plan.requests
    if planner.limited:
        assert plan.budget - plan.total < plan.page_bytes
    else:
        assert plan.idle_pages * plan.page_bytes <= plan.budget / 10


@given(planners())
def test_the_longest_window_is_the_last_that_fits(planner):
    window = planner.longest_window(10**6)
    assert not window or planner.needs(window) <= planner.budget
    assert window == 10**6 or planner.needs(window + LIMITS.page_size) > planner.budget


@given(planners())
def test_exactly_what_is_needed_is_enough(planner):
    plan = replace(planner, budget=planner.needs(1000)).plan(1000)
    assert (plan.total, plan.pages) == (plan.budget, 32)
