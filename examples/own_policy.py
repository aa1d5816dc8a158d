"""A small class for each closed loop. Each decides for all links at once.

python examples/own_policy.py
ranpilot compare mcs --policy examples/own_policy.py:CqiWithOffset
ranpilot compare cell --policy examples/own_policy.py:Hysteresis
ranpilot compare nbiot --policy examples/own_policy.py:ByCoverage
"""

import numpy as np

import ranpilot


class CqiWithOffset:
    """mcs: two MCS steps for each CQI step, moved by ACKs so that a tenth of the blocks fail."""

    def reset(self, n_links):
        self.cqi, self.offset = np.ones(n_links), np.zeros(n_links)

    def decide(self, observation):
        self.cqi = np.where(np.isnan(observation["cqi"]), self.cqi, observation["cqi"])
        self.offset += 0.02 * (observation["ack"] == 1) - 0.18 * (observation["ack"] == 0)
        return np.clip(np.round(2 * self.cqi - 4 + self.offset), 0, 27)


class Hysteresis:
    """cell: move to the strongest cell, which is first in the report, once it leads by 6 dB."""

    def decide(self, observation):
        serving = (observation["serving"] == 1).argmax(axis=1)
        rsrp_dbm = observation["rsrp_dbm"]
        lead_db = rsrp_dbm[:, 0] - rsrp_dbm[np.arange(len(serving)), serving]
        return np.where(lead_db > 6, 0, serving)


class ByCoverage:
    """nbiot: one (TBS index, repetition index, tone index, shed) for each coverage level."""

    grants = np.array([[8, 0, 2, 0], [3, 1, 1, 0], [1, 3, 0, 0]])

    def decide(self, observation):
        return self.grants[np.nan_to_num(observation["coverage_level"]).astype(int)]


if __name__ == "__main__":
    small = {"speed_kmh": 30, "fading": "flat", "links": 20, "slots": 1000, "effort": "quick"}
    result = ranpilot.compare("mcs", policies=["olla"], policy=CqiWithOffset, **small)
    print(result.table[["kind", "goodput_bps", "bler"]])
