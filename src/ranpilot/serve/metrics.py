"""Counts of requests, latency and fallbacks, in Prometheus's text format. Only the event loop touches them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 10.0)


@dataclass
class Counts:
    """What one model has done. Requests are counted by protocol and status."""

    requests: Counter[tuple[str, int]] = field(default_factory=Counter)
    buckets: list[int] = field(default_factory=lambda: [0] * (len(_BUCKETS_S) + 1))
    total_s: float = 0.0
    n_decisions: int = 0
    n_fallbacks: int = 0

    def decided(self, n_rows: int, n_fallbacks: int, latency_s: float) -> None:
        """Count a request that was answered."""
        self.buckets[bisect_left(_BUCKETS_S, latency_s)] += 1
        self.total_s += latency_s
        self.n_decisions += n_rows
        self.n_fallbacks += n_fallbacks


def exposition(models: dict[str, Counts]) -> str:
    """Return the page that Prometheus reads. Models' names hold nothing that needs escaping."""
    labelled = {f'model="{name}"': counts for name, counts in models.items()}
    requests = (
        f'{{{model},protocol="{protocol}",code="{status}"}} {count}'
        for model, counts in labelled.items()
        for (protocol, status), count in sorted(counts.requests.items())
    )
    latency = (line for model, counts in labelled.items() for line in _histogram(model, counts))
    decisions = (f"{{{model}}} {counts.n_decisions}" for model, counts in labelled.items())
    fallbacks = (f"{{{model}}} {counts.n_fallbacks}" for model, counts in labelled.items())
    shares = (f"{{{model}}} {c.n_fallbacks / max(c.n_decisions, 1)}" for model, c in labelled.items())
    families = [
        _family("requests_total", "counter", "Inference requests.", requests),
        _family("request_duration_seconds", "histogram", "Time to answer a good request.", latency),
        _family("decisions_total", "counter", "Rows decided.", decisions),
        _family(
            "fallbacks_total", "counter", "Rows that the rule answered in the policy's place.", fallbacks
        ),
        _family("fallback_share", "gauge", "Fallbacks over decisions since the start.", shares),
    ]
    return "".join(families)


def _family(name: str, kind: str, text: str, samples: Iterable[str]) -> str:
    head = f"# HELP ranpilot_{name} {text}\n# TYPE ranpilot_{name} {kind}\n"
    return head + "".join(f"ranpilot_{name}{sample}\n" for sample in samples)


def _histogram(model: str, counts: Counts) -> Iterator[str]:
    for bound, count in zip((*_BUCKETS_S, "+Inf"), accumulate(counts.buckets), strict=True):
        yield f'_bucket{{{model},le="{bound}"}} {count}'
    yield f"_sum{{{model}}} {counts.total_s}"
    yield f"_count{{{model}}} {sum(counts.buckets)}"
