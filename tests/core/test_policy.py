import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ranpilot.core import recordings
from ranpilot.core.policy import Input, Policy, earlier_rows

links = st.lists(st.integers(1, 9), min_size=1, max_size=5).map(
    lambda sizes: np.repeat(range(len(sizes)), sizes)
)


class RunningSum(Policy):
    def first_state(self):
        return np.zeros(1)

    def step(self, rows, link, state):
        sums = np.empty(len(link))
        for row, owner in enumerate(link):
            state[owner] += np.nan_to_num(rows["x"][row])
            sums[row] = state[owner, 0]
        return {"decision": sums}


class Double(Policy):
    def step(self, rows, link, state):
        return {"decision": 2 * rows["x"], "confidence": np.ones(len(link))}


@given(links)
def test_earlier_rows_equal_a_plain_loop_and_carry_over(link):
    values = np.arange(2.0 * len(link)).reshape(-1, 2)
    state = np.full((link[-1] + 1, 6), np.nan)
    earlier_rows(values, link, state)
    found = earlier_rows(values + 100, link, state)
    for row, owner in enumerate(link):
        tape = [*[[np.nan] * 2] * 3, *values[link == owner], *(values + 100)[:row][link[:row] == owner]]
        np.testing.assert_array_equal(found[row], tape[:-4:-1])


@given(links)
def test_running_in_pieces_equals_running_whole(link):
    rows = {"x": np.arange(len(link), dtype=float), "time": np.arange(len(link)) // 2}
    whole, recordings._PIECE_ROWS = recordings._PIECE_ROWS, 4
    try:
        pieces = recordings.run_recordings(RunningSum(), rows, link)
    finally:
        recordings._PIECE_ROWS = whole
    np.testing.assert_array_equal(pieces["decision"], RunningSum().run(rows, link)["decision"])


def test_the_backup_answers_missing_and_far_rows_and_keeps_its_own_state():
    policy = Double(inputs=(Input(name="x", low=0, high=10),), backup=RunningSum())
    answer = policy.run({"x": np.array([1, np.nan, 19, 21])}, np.zeros(4, dtype=int))
    assert answer["decision"].tolist() == [2, 1, 38, 41]
    assert answer["fallback"].tolist() == [False, True, False, True]


def test_rows_are_arranged_by_link_then_time_and_a_missing_time_stays_put():
    device = np.array(["b", "a", "b", "a", "b", "a"], dtype=object)
    order, link = recordings.arrange(6, [device], np.array([5, np.nan, np.nan, 2, 1, 1]))
    assert order.tolist() == [4, 0, 2, 1, 5, 3]
    assert link.tolist() == [0, 0, 0, 1, 1, 1]
