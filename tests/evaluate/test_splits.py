import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranpilot import InputError
from ranpilot.evaluate import leaks, splits, tuning

groups = st.lists(st.integers(0, 30), min_size=2, max_size=200).filter(lambda group: len(set(group)) > 1)


@given(groups, st.integers(0, 99), st.booleans())
def test_every_group_is_held_out_once_and_whole(group, seed, labelled):
    group = np.array(group)
    split = splits.cross_validation(group, by="drive", seed=seed, labels=group % 3 if labelled else None)
    assert sorted(np.concatenate([fold.test for fold in split.folds])) == list(range(len(group)))
    for fold in split.folds:
        assert len(fold.test) and len(fold.train) + len(fold.test) == len(group)
        assert not set(group[fold.train]) & set(group[fold.test])


def test_folds_of_rows_are_stratified():
    labels = np.repeat(range(3), [50, 30, 20])
    for fold in splits.deal(np.arange(100), 10, seed=0, labels=labels):
        assert np.bincount(labels[fold.test]).tolist() == [5, 3, 2]


def test_time_blocks_follow_time_and_keep_one_time_together():
    assert splits.blocks(np.array([9, 1, 1, 1, 5, 7]), 3).tolist() == [2, 0, 0, 0, 1, 2]


def test_one_group_cannot_be_split():
    with pytest.raises(InputError, match="only one drive"):
        splits.cross_validation(np.zeros(9), by="drive", seed=0)


def test_a_random_search_is_a_seeded_part_of_the_grid():
    axes = {"a": (1, 2, 3), "b": (4, 5)}
    some = tuning.grid(axes, most=3, seed=1)
    assert some == tuning.grid(axes, most=3, seed=1)
    assert len(some) == 3 and all(settings in tuning.grid(axes) for settings in some)
    assert tuning.best([1, 2, 3, 4], {1: np.nan, 2: 5, 3: 5, 4: 0}.get) == 2


def test_a_copy_of_the_label_is_found_and_noise_is_not():
    generator = np.random.default_rng(0)
    labels = generator.integers(0, 4, 400)
    columns = {"copy": 10.0 * labels + generator.random(400), "noise": generator.random(400)}
    fold = splits.deal(np.arange(400), 5, seed=0)[0]
    assert leaks.giveaways(columns, labels, fold) == {"copy": 1.0}
