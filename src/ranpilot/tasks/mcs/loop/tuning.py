"""Tunes a policy's knobs for each case, with all the candidates of one knob as lanes over one channel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import mean, median
from typing import Any

import numpy as np

from ranpilot.core.arrays import Columns, Floats, take
from ranpilot.core.parallel import run_all
from ranpilot.core.settings import by_effort
from ranpilot.tasks.mcs.loop.channel import Block
from ranpilot.tasks.mcs.loop.layout import AIM, KNOBS
from ranpilot.tasks.mcs.loop.metrics import TOLERANCE, at_target
from ranpilot.tasks.mcs.loop.policies import CASE, FEEDBACK, LinkPolicy
from ranpilot.tasks.mcs.loop.scenario import Scenario
from ranpilot.tasks.mcs.loop.simulator import run_totals

Axes = Mapping[str, Sequence[float]]
_AIMS = np.array([0.6, 0.88, 1.2])
_HIGHEST_AIM = 1.05  # links that never fail must not let the others run over the target
_MOST_SLOTS = 8000
_LINKS_A_PIECE = 32


class Tuner:
    """The tuning links of every case, with their channel kept for all the policies that are tuned."""

    def __init__(self, scenario: Scenario, links: Columns) -> None:
        self._scenario, self._settings = scenario, scenario.channel.settings
        n_slots = min(scenario.n_slots, _MOST_SLOTS)
        self._pieces: list[list[tuple[Columns, list[Block]]]] = []
        for case in range(len(scenario.cases)):
            members = np.flatnonzero(links["case"] == case)
            pieces = [
                take(links, part) for part in np.array_split(members, -(-len(members) // _LINKS_A_PIECE))
            ]
            self._pieces.append(
                run_all(lambda piece: (piece, list(scenario.channel.blocks(piece, n_slots))), pieces)
            )

    def tuned(self, policy: LinkPolicy, axes: Axes, *, thrifty: bool = False) -> LinkPolicy:
        """Return the policy with the best knobs of each case. A `thrifty` search visits each knob once."""
        n_rounds = 1 if thrifty else by_effort(self._settings.effort, 2, 2, 4)
        cases = self._scenario.cases
        found = run_all(lambda case: self._descend(policy, axes, case, n_rounds), range(len(cases)))
        if len(cases) == 1:
            return replace(policy, parameters=policy.parameters | found[0])
        rows = [
            {"speed_kmh": case.speed_kmh, "fading": case.fading} | knobs
            for case, knobs in zip(cases, found, strict=True)
        ]
        middling = {name: median(knobs[name] for knobs in found) for name in found[0]}
        return replace(
            policy, parameters=policy.parameters | middling | {"cases": rows}, inputs=FEEDBACK + CASE
        )

    def held(self, policy: LinkPolicy) -> LinkPolicy:
        """Return a policy with one lower aim for all cases if it runs over the target, as in frequent outage."""
        cases = range(len(self._scenario.cases))
        aim = mean(run_all(lambda case: self._judge(policy, policy.knobs, case)[0][1], cases))
        if aim > self._settings.bler_target * (1 - TOLERANCE / 2):
            return policy
        return replace(policy, parameters=policy.parameters | {"bler_aim": round(aim, 5)})

    def _descend(self, policy: LinkPolicy, axes: Axes, case: int, n_rounds: int) -> dict[str, Any]:
        """Try every value of one knob at a time, and keep the best. Return those with the aim that goes with them."""
        chosen = {name: (KNOBS | policy.parameters)[name] for name in axes}
        tried: dict[tuple[float, ...], tuple[float, float]] = {}
        for name in list(axes) * n_rounds:
            candidates = [tuple((chosen | {name: value}).values()) for value in axes[name]]
            if fresh := [candidate for candidate in candidates if candidate not in tried]:
                knobs = np.repeat(policy.knobs, len(fresh), axis=0)
                knobs[:, [list(KNOBS).index(name) for name in axes]] = fresh
                tried |= dict(zip(fresh, self._judge(policy, knobs, case), strict=True))
            chosen = dict(zip(axes, max(tried, key=lambda candidate: tried[candidate][0]), strict=True))
        return chosen | {"bler_aim": round(tried[tuple(chosen.values())][1], 5)}

    def _judge(self, policy: LinkPolicy, knobs: Floats, case: int) -> list[tuple[float, float]]:
        """Return each candidate's merit, and the aim at which its BLER is the target.

        The merit is the goodput there. A candidate that cannot get down to the target has a negative one.
        """
        target, carrier = self._settings.bler_target, self._scenario.channel.carrier
        lanes = np.repeat(knobs, len(_AIMS), axis=0)[:, None]
        lanes[:, 0, AIM] = np.tile(_AIMS * target, len(knobs))
        harq = np.full(len(lanes), self._settings.harq)
        parts = run_all(lambda piece: run_totals(carrier, policy, *piece, lanes, harq), self._pieces[case])
        bits, blocks, failures, _ = np.concatenate(parts).sum(axis=0).T.reshape(-1, len(knobs), len(_AIMS))
        judged = []
        for delivered, bler in zip(bits, failures / blocks, strict=True):
            sound = bler.min() <= target * (1 + TOLERANCE / 4)
            merit = at_target(bler, delivered, target) if sound else -bler.min()
            judged.append((merit, target * min(at_target(bler, _AIMS, target), _HIGHEST_AIM)))
        return judged
