"""From the chance that each beam is the best, to a ranking and a short list of candidates."""

import numpy as np

from ranpilot.core.arrays import Array, Floats, Ints
from ranpilot.tasks.beam.settings import MOST_BEAMS

N_RANKED = 16
"""Beams in the `top_beams` column."""
FIXED_LENGTH = 5
"""Candidates of a plain classifier, which is not calibrated."""
MOST_CANDIDATES = 64
COVERAGE = 0.95
MARGIN_DB = 1.0
_NUMERALS = [str(number) for number in range(MOST_BEAMS + 1)]


def ranking(chances: Floats, first: Ints, length: int) -> Ints:
    """Return each row's `first` beam, then the likeliest others, of shape (rows, at most `length`)."""
    order = -chances
    order[np.arange(len(first)), first] = -np.inf
    return order.argsort(axis=1, kind="stable")[:, :length]


def grow_lists(
    chances: Floats, ranked: Ints, covers: Floats | None, least_gain: float
) -> tuple[Ints, Floats]:
    """Add beams to each row's first for as long as each raises the list's chance by `least_gain`.

    One threshold for all rows gives the shortest mean list at its coverage. A beam's neighbours are often
    within the margin when it is, so the next candidate is the one that covers most of what is left.

    Parameters
    ----------
    chances : of shape (rows, beams)
    ranked : of shape (rows, longest list), from `ranking`
    covers : of shape (beams, beams)
        Entry [j, b] is the chance that beam b is within the margin when beam j is the best. With None, only
        the best beam will do.

    Returns
    -------
    The beams in order, and what each adds to the chance. Past a list's end, the gain is 0.
    """
    rows = np.arange(len(chances))
    if covers is None:
        gains = chances[rows[:, None], ranked]
        gains[:, 1:] *= gains[:, 1:] >= least_gain
        return ranked, gains
    beams, gains = ranked.copy(), np.zeros(ranked.shape, dtype=chances.dtype)
    left, misses = chances, 1 - covers[:, ranked[:, 0]].T
    gains[:, 0] = 1 - (left * misses).sum(axis=1)
    for place in range(1, ranked.shape[1]):
        left = left * misses
        offers = left @ covers
        if offers.max() < least_gain:
            break
        offers[np.arange(len(rows))[:, None], beams[rows, :place]] = -1
        gain = offers.max(axis=1)
        growing = gain >= least_gain
        if not growing.any():
            break
        rows, left, chosen = rows[growing], left[growing], offers.argmax(axis=1)[growing]
        beams[rows, place], gains[rows, place], misses = chosen, gain[growing], 1 - covers[:, chosen].T
    return beams, gains


def as_text(beams: Ints, lengths: Ints | None = None) -> Array:
    """Return each row of beam numbers as text such as "17 18 16", cut to its length if one is given."""
    ends = [beams.shape[1]] * len(beams) if lengths is None else lengths.tolist()
    rows = zip(beams[:, : max(ends)].tolist(), ends, strict=True)
    return np.array([" ".join([_NUMERALS[beam] for beam in row[:end]]) for row, end in rows], dtype=object)


def from_text(lists: Array) -> tuple[Ints, Ints]:
    """Return lists of beams as rows of one array, each padded with its first beam, and their lengths."""
    lengths = np.array([text.count(" ") + 1 for text in lists])
    flat = np.array(" ".join(lists).split(), dtype=np.int64)
    places = np.arange(lengths.max())
    return flat[(lengths.cumsum() - lengths)[:, None] + places * (places < lengths[:, None])], lengths
