"""The closed loop for Python to drive, and an example of a feedback table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ranpilot.core.arrays import Columns, Floats, Ints, take
from ranpilot.core.jit import step_kernel
from ranpilot.core.policy import Input
from ranpilot.tasks.mcs.loop.channel import Channel
from ranpilot.tasks.mcs.loop.metrics import HARQ_SWEEP, SWEEP, Scoring
from ranpilot.tasks.mcs.loop.policies import FEEDBACK, LinkPolicy
from ranpilot.tasks.mcs.loop.scenario import Scenario
from ranpilot.tasks.mcs.loop.settings import LoopSettings
from ranpilot.tasks.mcs.loop.simulator import (
    ACK,
    ACK_MCS,
    CQI,
    TOTALS,
    Air,
    air_of,
    idle_processes,
    run_logged,
    transmit,
)

if TYPE_CHECKING:
    import pandas as pd


@step_kernel
def _transmit_all(
    air: Air,
    harq: bool,
    processes: Floats,
    totals: Floats,
    mcs: Ints,
    draws: tuple[Floats, Floats, Ints],
    step: int,
    bits: Floats,
) -> None:
    sinr_db, luck, cqi = draws
    for link in range(len(mcs)):
        now_db, drawn, measured = float(sinr_db[link, step]), float(luck[link, step]), int(cqi[link, step])
        bits[link] = transmit(air, harq, processes[link], totals[link], mcs[link], now_db, drawn, measured)


class LinkWorld:
    """Some links, one downlink slot a step. An action is an MCS, and the reward the bits a symbol delivered."""

    def __init__(self, scenario: Scenario, links: Columns) -> None:
        self._scenario, self._links, self._carrier = scenario, links, scenario.channel.carrier
        self._air = air_of(self._carrier)
        self.n_links = len(links["key"])
        self.n_actions: tuple[int, ...] = (len(self._carrier.tbs_bits),)
        highs = (scenario.n_slots, 15, 1, self.n_actions[0] - 1)
        self.observation: Sequence[Input] = [
            replace(spec, low=0, high=high) for spec, high in zip(FEEDBACK, highs, strict=True)
        ]
        self._blocks = scenario.channel.blocks(links, scenario.n_slots)
        self._block, self._step, self._n_done = next(self._blocks), 0, 0
        self._processes = idle_processes(self._carrier.lag, self.n_links)
        self._totals = np.zeros((self.n_links, len(TOTALS)))

    @property
    def done(self) -> bool:
        """Whether the last slot has been used."""
        return self._step == len(self._block.slot)

    def observe(self) -> Columns:
        """Return each link's row of the feedback table for the coming slot."""
        arrived = self._processes[self._n_done % self._carrier.lag].T
        cqi, ack, ack_mcs = (
            np.where(arrived[part] < 0, np.nan, arrived[part]) for part in (CQI, ACK, ACK_MCS)
        )
        slot = self._scenario.n_slots if self.done else self._block.slot[self._step]
        return {"slot": np.full(self.n_links, float(slot)), "cqi": cqi, "ack": ack, "ack_mcs": ack_mcs}

    def act(self, action: Ints) -> Floats:
        """Send each link's MCS, of shape (links, 1), and return the bits a resource element that arrived."""
        if self.done:
            raise RuntimeError("The links have run out of slots; make a new world.")
        if self._n_done == self._carrier.lag:
            self._totals[:] = 0
        block, bits = self._block, np.empty(self.n_links)
        mcs = np.clip(np.reshape(action, self.n_links), 0, self.n_actions[0] - 1).astype(np.int64)
        processes, harq = (
            self._processes[self._n_done % self._carrier.lag],
            self._scenario.channel.settings.harq,
        )
        draws = (block.sinr_db, block.luck, block.cqi)
        _transmit_all(self._air, harq, processes, self._totals, mcs, draws, self._step, bits)
        self._step, self._n_done = self._step + 1, self._n_done + 1
        if self.done and (following := next(self._blocks, None)):
            self._block, self._step = following, 0
        return bits / self._carrier.n_re

    def outcome(self) -> Columns:
        """Return the totals in every lane of the sweep, as a policy in Python is scored as it runs."""
        totals = np.repeat(self._totals[:, None], len(SWEEP), axis=1)
        if not self._scenario.channel.settings.harq:
            totals = np.pad(totals, ((0, 0), (0, len(HARQ_SWEEP)), (0, 0)), constant_values=np.nan)
        return Scoring.of(self._scenario).outcome(totals, self._links)


def build_world(settings: LoopSettings, n_links: int, seed: int) -> LinkWorld:
    """Return fresh links, which take turns among the settings' cases from one that the seed picks."""
    scenario = Scenario.of(settings)
    scenario = replace(scenario, channel=replace(scenario.channel, settings=replace(settings, seed=seed)))
    number = np.arange(n_links)
    case = (number + seed) % len(scenario.cases)
    return LinkWorld(scenario, take(scenario.links("play", n_links), case * n_links + number))


def feedback_rows(channel: Channel, policy: LinkPolicy, links: Columns, n_slots: int) -> Columns:
    """Return the feedback table that a policy met on some links, with their case and its choices as `mcs`."""
    log = run_logged(channel, policy, links, n_slots)
    link = np.repeat(np.arange(len(links["key"])), log["slot"].shape[1])
    rows = {name: log[name].ravel().astype(np.float64) for name in (*(spec.name for spec in FEEDBACK), "mcs")}
    return {"link": link} | rows | {name: links[name][link] for name in ("speed_mps", "diverse")}


def feedback_table(seed: int) -> "pd.DataFrame":
    """Return an example for `predict`: a link of each standard case for 1,000 slots, under an outer loop."""
    import pandas as pd

    from ranpilot.tasks.mcs.loop.train import plain_policy

    scenario = Scenario.of(LoopSettings(seed=seed))
    policy = plain_policy(scenario.channel, "olla")
    rows = feedback_rows(scenario.channel, policy, scenario.links("scoring", 1), 1000)
    return pd.DataFrame(rows).drop(columns="mcs").convert_dtypes()
