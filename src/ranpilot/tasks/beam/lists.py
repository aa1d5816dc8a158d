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
_CACHED_CELLS = 2**16
_FEW_NUMBERS = 200
_NUMERALS = [str(number) for number in range(MOST_BEAMS + 1)]
_WORDS = np.array([f" {numeral}" for numeral in _NUMERALS], dtype="S5")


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
    if covers is None:
        gains = np.take_along_axis(chances, ranked, axis=1)
        gains[:, 1:] *= gains[:, 1:] >= least_gain
        return ranked, gains
    beams, gains = ranked.copy(), np.zeros(ranked.shape, dtype=chances.dtype)
    n_rows = max(_CACHED_CELLS // len(covers), 256)
    for start in range(0, len(chances), n_rows):
        piece = slice(start, start + n_rows)
        _grow(chances[piece], covers, least_gain, beams[piece], gains[piece])
    return beams, gains


def _grow(chances: Floats, covers: Floats, least_gain: float, beams: Ints, gains: Floats) -> None:
    rows, misses = np.arange(len(chances)), np.subtract(1, covers.T, order="C")
    chosen, listed = beams[:, 0], np.zeros(chances.shape, dtype=bool)
    left = chances * misses[chosen]
    gains[:, 0] = 1 - left.sum(axis=1)
    for place in range(1, beams.shape[1]):
        listed[rows, chosen] = True
        offers = left @ covers
        chosen = offers.argmax(axis=1)
        if len(again := np.flatnonzero(listed[rows, chosen])):
            chosen[again] = np.where(listed[rows[again]], -1, offers[again]).argmax(axis=1)
        gain = offers[np.arange(len(rows)), chosen]
        if not (growing := gain >= least_gain).all():
            if not growing.any():
                return
            rows, left, chosen, gain = (
                rows[growing],
                left.compress(growing, 0),
                chosen[growing],
                gain[growing],
            )
        beams[rows, place], gains[rows, place] = chosen, gain
        left *= misses.take(chosen, 0)


def as_text(beams: Ints, lengths: Ints | None = None) -> Array:
    """Return each row of beam numbers as text such as "17 18 16", cut to its length if one is given."""
    if beams.size <= _FEW_NUMBERS:  # a live decision, for which plain Python is quicker
        ends = [None] * len(beams) if lengths is None else lengths.tolist()
        rows = zip(beams.tolist(), ends, strict=True)
        return np.array(
            [" ".join([_NUMERALS[beam] for beam in row[:end]]) for row, end in rows], dtype=object
        )
    lengths = np.full(len(beams), beams.shape[1]) if lengths is None else lengths
    letters = _WORDS[beams[np.arange(beams.shape[1]) < lengths[:, None]]].view(np.uint8)
    letters[_WORDS.itemsize * (lengths.cumsum() - lengths)] = ord("\n")  # in place of a row's first space
    return np.array(letters.tobytes().translate(None, b"\0").decode().split("\n")[1:], dtype=object)


def from_text(lists: Array) -> tuple[Ints, Ints]:
    """Return lists of beams as rows of one array, each padded with its first beam, and their lengths."""
    lengths = np.array([text.count(" ") + 1 for text in lists])
    flat = np.array(" ".join(lists).split(), dtype=np.int64)
    places = np.arange(lengths.max())
    return flat[(lengths.cumsum() - lengths)[:, None] + places * (places < lengths[:, None])], lengths
