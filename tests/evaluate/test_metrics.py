import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.metrics import geometric_mean_score, specificity_score
from sklearn import metrics as peer

from ranpilot.evaluate import metrics


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 10**6), st.integers(3, 7))
def test_every_metric_equals_scikit_learns(seed, n_classes):
    generator = np.random.default_rng(seed)
    truth = np.r_[np.arange(n_classes), generator.integers(0, n_classes, 40)]
    scores = generator.random((len(truth), n_classes)) + 0.4 * np.eye(n_classes)[truth]
    scores /= scores.sum(axis=1, keepdims=True)
    decided = scores.argmax(axis=1)
    counts = metrics.confusion(truth, decided, n_classes + 1)  # one class never occurs
    precision, recall, f1, _ = peer.precision_recall_fscore_support(truth, decided, average="macro")
    assert metrics.class_scores(counts) | metrics.step_errors(counts) == pytest.approx(
        {
            "accuracy": peer.accuracy_score(truth, decided),
            "precision_macro": precision,
            "recall_macro": recall,
            "f1_macro": f1,
            "mcc": peer.matthews_corrcoef(truth, decided),
            "specificity_macro": specificity_score(truth, decided, average="macro"),
            "g_mean": geometric_mean_score(truth, decided, average="macro"),
            "mae_steps": peer.mean_absolute_error(truth, decided),
            "rmse_steps": peer.root_mean_squared_error(truth, decided),
            "too_high_share": np.mean(decided > truth),
        }
    )
    assert metrics.top_k(truth, scores, 2) == pytest.approx(peer.top_k_accuracy_score(truth, scores, k=2))
    assert metrics.auc_one_against_one(truth, scores) == pytest.approx(
        peer.roc_auc_score(truth, scores, multi_class="ovo")
    )
