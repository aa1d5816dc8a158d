"""From the chance that each beam is the best, to a ranking and a short list of candidates."""

import numpy as np

from ranpilot.core.arrays import Array, Floats, Ints

N_RANKED = 16
"""Beams in the `top_beams` column."""
FIXED_LENGTH = 5
"""Candidates of a plain classifier, which is not calibrated."""
MOST_CANDIDATES = 64
COVERAGE = 0.95
MARGIN_DB = 1.0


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
    beams, gains = np.zeros_like(ranked), np.zeros(ranked.shape, dtype=chances.dtype)
    beams[:, 0] = chosen = ranked[:, 0]
    left, by_beam = chances, covers.T
    gains[:, 0] = (left * by_beam[chosen]).sum(axis=1)
    for place in range(1, ranked.shape[1]):
        left = left * (1 - by_beam[chosen])
        offers = left @ covers
        offers[np.arange(len(rows))[:, None], beams[rows, :place]] = -1
        gain = offers.max(axis=1)
        growing = gain >= least_gain
        if not growing.any():
            break
        rows, left, chosen = rows[growing], left[growing], offers[growing].argmax(axis=1)
        beams[rows, place], gains[rows, place] = chosen, gain[growing]
    return beams, gains


def as_text(beams: Ints, lengths: Ints | None = None) -> Array:
    """Return each row of beam numbers as text such as "17 18 16", cut to its length if one is given."""
    lists = beams[:, : None if lengths is None else lengths.max()].tolist()
    if lengths is not None:
        lists = [row[:length] for row, length in zip(lists, lengths.tolist(), strict=True)]
    return np.array([str(row)[1:-1].replace(",", "") for row in lists], dtype=object)


def from_text(lists: Array) -> tuple[Ints, Ints]:
    """Return lists of beams as rows of one array, each padded with its first beam, and their lengths."""
    lengths = np.array([text.count(" ") + 1 for text in lists])
    flat = np.array(" ".join(lists).split(), dtype=np.int64)
    places = np.arange(lengths.max())
    return flat[(lengths.cumsum() - lengths)[:, None] + places * (places < lengths[:, None])], lengths
