"""Sends blocks over the channel slot by slot, and feeds the answers back after their delay.

Several *lanes* may run over the same channel at once, each with its own knobs: the BLER targets of a
sweep, or the candidates of a search.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ranpilot.core.arrays import Bools, Columns, Floats, Ints
from ranpilot.core.jit import inline_kernel, step_kernel
from ranpilot.tasks.mcs.loop.carrier import Carrier
from ranpilot.tasks.mcs.loop.channel import Block, Channel
from ranpilot.tasks.mcs.loop.layout import MISSING, ORACLE, Tables
from ranpilot.tasks.mcs.loop.policies import LinkPolicy
from ranpilot.tasks.mcs.loop.rules import supported
from ranpilot.tasks.mcs.loop.step import decide

MOST_TRANSMISSIONS = 4
# A link has a HARQ process for each slot of the lag, and each waits with what the base station will learn.
CQI, ACK, ACK_MCS, _MCS, _N_FAILURES, _ENERGY_LIN = range(6)
TOTALS = ("bits", "blocks", "failures", "mcs")
BITS, _BLOCKS, _FAILURES, _MCS_SUM = range(len(TOTALS))
LOG = ("cqi", "ack", "ack_mcs", "mcs", "bits")
"""What a log holds for each slot, before the policy's features."""
_N_LOGGED = len(LOG)


class Air(NamedTuple):
    """What the receiver does with each MCS; see `Carrier`."""

    snr50_db: Floats
    sigma_db: Floats
    tbs_bits: Floats


def air_of(carrier: Carrier) -> Air:
    """Return the arrays that `transmit` needs."""
    return Air(carrier.snr50_db, carrier.sigma_db, carrier.tbs_bits)


def idle_processes(*shape: int) -> Floats:
    """Return HARQ processes in which nothing waits."""
    processes = np.zeros((*shape, _ENERGY_LIN + 1))
    processes[..., :_MCS] = MISSING
    return processes


@inline_kernel
def transmit(
    air: Air, harq: bool, process: Floats, totals: Floats, mcs: int, sinr_db: float, luck: float, cqi: int
) -> float:
    """Use one slot, count it in `totals`, leave its feedback in `process`, and return the bits delivered.

    With HARQ, a process that holds a failed block sends that again, whatever `mcs` is, and the receiver adds
    up the copies (Chase combining). The policy hears only of first transmissions.
    """
    again = harq and 0 < process[_N_FAILURES] < MOST_TRANSMISSIONS
    if again:
        mcs = int(process[_MCS])
        process[_ENERGY_LIN] += 10 ** (sinr_db / 10)
        sinr_db = 10 * math.log10(process[_ENERGY_LIN])
    decoded = sinr_db + air.sigma_db[mcs] * luck > air.snr50_db[mcs]
    if again:
        process[ACK] = process[ACK_MCS] = MISSING
        process[_N_FAILURES] = 0 if decoded else process[_N_FAILURES] + 1
    else:
        process[ACK], process[_N_FAILURES] = decoded, not decoded
        process[ACK_MCS] = process[_MCS] = mcs
        if harq and not decoded:
            process[_ENERGY_LIN] = 10 ** (sinr_db / 10)
        totals[_BLOCKS] += 1
        totals[_FAILURES] += not decoded
        totals[_MCS_SUM] += mcs
    process[CQI] = cqi
    bits = air.tbs_bits[mcs] * decoded
    totals[BITS] += bits
    return bits


@step_kernel
def _run_block(
    air: Air,
    tables: Tables,
    lanes: tuple[Floats, Bools, Ints],
    block: tuple[int, Ints, Floats, Floats, Ints],
    memory: tuple[Floats, Floats, Floats, Floats],
    log: Floats,
) -> None:
    knobs, harq, tuning = lanes
    n_done, slot, sinr_db, luck, cqi = block
    states, processes, totals, units = memory
    lag = processes.shape[2]
    for link in range(len(sinr_db)):
        for lane in range(len(knobs)):
            setting, state, total = knobs[lane, tuning[link]], states[link, lane], totals[link, lane]
            turn = n_done % lag
            for step in range(len(slot)):
                if n_done + step == lag:  # scoring starts with the first feedback
                    for index in range(len(total)):
                        total[index] = 0
                process, now_db = processes[link, lane, turn], float(sinr_db[link, step])
                turn = turn + 1 if turn + 1 < lag else 0
                report, ack, ack_mcs = int(process[CQI]), int(process[ACK]), int(process[ACK_MCS])
                if tables.method == ORACLE:
                    mcs = supported(tables.needed_db, now_db)
                else:
                    mcs = decide(tables, setting, state, units, float(slot[step]), report, ack, ack_mcs)
                measured = int(cqi[link, step])
                bits = transmit(
                    air, harq[lane], process, total, mcs, now_db, float(luck[link, step]), measured
                )
                if len(log):
                    row = log[link, step]
                    row[0], row[1], row[2], row[3], row[4] = report, ack, ack_mcs, mcs, bits
                    for index in range(len(row) - _N_LOGGED):
                        row[_N_LOGGED + index] = units[index]


class Run:
    """A policy at work on some links.

    Parameters
    ----------
    knobs : of shape (lanes, tunings, knobs)
    harq : of shape (lanes,)

    Attributes
    ----------
    totals : of shape (links, lanes, totals)
        `TOTALS` so far.
    states : of shape (links, lanes, state size)
        The policy's states.
    """

    def __init__(
        self, carrier: Carrier, policy: LinkPolicy, links: Columns, knobs: Floats, harq: Bools
    ) -> None:
        shape = (len(links["key"]), len(knobs))
        self.totals = np.zeros((*shape, len(TOTALS)))
        self._air, self._tables, self._n_done = air_of(carrier), policy.tables, 0
        self._lanes = (np.array(knobs), np.array(harq), policy.tuning(links, shape[0]))
        self.states = np.zeros((*shape, len(policy.first_state())))
        self._memory = (self.states, idle_processes(*shape, carrier.lag), self.totals, policy.work_space())

    def advance(self, block: Block, n_logged: int = 0) -> Floats:
        """Play the next block. Return the first `n_logged` of the last lane's `LOG` and features for each slot."""
        log = np.empty((*block.cqi.shape, n_logged) if n_logged else (0, 0, 0), dtype=np.float32)
        draws = (self._n_done, block.slot, block.sinr_db, block.luck, block.cqi)
        _run_block(self._air, self._tables, self._lanes, draws, self._memory, log)
        self._n_done += len(block.slot)
        return log


def run_totals(
    carrier: Carrier, policy: LinkPolicy, links: Columns, blocks: Iterable[Block], knobs: Floats, harq: Bools
) -> Floats:
    """Return the `TOTALS` of a whole `Run`."""
    run = Run(carrier, policy, links, knobs, harq)
    for block in blocks:
        run.advance(block)
    return run.totals


def run_logged(
    channel: Channel, policy: LinkPolicy, links: Columns, n_slots: int, n_features: int = 0
) -> Columns:
    """Run a policy as it is, and return `slot`, `sinr_db`, `LOG` and `features`, each of shape (links, steps, …).

    Feedback is NaN where none arrived. This keeps every slot, so it is for short runs.
    """
    run = Run(channel.carrier, policy, links, policy.knobs[None], np.array([channel.settings.harq]))
    blocks = list(channel.blocks(links, n_slots))
    log = np.concatenate([run.advance(block, len(LOG) + n_features) for block in blocks], axis=1)
    columns = {name: np.where(log[..., index] < 0, np.nan, log[..., index]) for index, name in enumerate(LOG)}
    return columns | {
        "slot": np.broadcast_to(np.concatenate([block.slot for block in blocks]), log.shape[:2]),
        "sinr_db": np.concatenate([block.sinr_db for block in blocks], axis=1),
        "features": log[..., len(LOG) :],
    }
