import numpy as np
from scipy import stats

from ranpilot.core.jit import keyed_normal, keyed_uniform
from ranpilot.core.random import seed_for, stream


def test_keyed_draws_have_their_distributions_and_no_neighbour_correlation():
    normal = np.array([[keyed_normal(5, link, slot) for slot in range(200)] for link in range(-50, 50)])
    uniform = [keyed_uniform(5, link, 0) for link in range(5000)]
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.001
    assert stats.kstest(uniform, "uniform").pvalue > 0.001
    for first, second in ((normal[1:], normal[:-1]), (normal[:, 1:], normal[:, :-1])):
        assert abs(np.mean(first * second)) < 4 / np.sqrt(first.size)  # four standard errors


def test_streams_depend_on_seed_and_name_alone():
    assert stream(1, "fading").random() == stream(1, "fading").random()
    assert (
        len({seed_for(1, "fading"), seed_for(2, "fading"), seed_for(1, "noise"), seed_for(1, "fading", 0)})
        == 4
    )
