"""The NB-IoT link: the SINR that a block needs, the link budget, and what a device draws."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ranpilot.core.arrays import Array
from ranpilot.radio.nbiot import CARRIER_TONES, CRC_BITS, TONE_HZ
from ranpilot.radio.units import from_db, noise_dbm, to_db

DEVICE_POWER_DBM, SITE_POWER_DBM = 23.0, 43.0
SITE_NOISE_FIGURE_DB, DEVICE_NOISE_FIGURE_DB = 3.0, 5.0

SEND_W, RECEIVE_W, IDLE_W, SLEEP_W = 0.545, 0.09, 0.003, 0.000015
"""What a device draws, as public NB-IoT energy models take it from TR 45.820."""
BATTERY_J = 18_000.0


@dataclass(frozen=True, kw_only=True)
class LinkCurve:
    """A closed form for the SINR at which blocks reach one error rate, fitted to link-level simulations.

    Attributes
    ----------
    gap_db
        The distance from capacity at low code rates.
    saturation
        How quickly QPSK runs out of capacity as the code rate rises.
    estimation_lin
        The loss in channel estimation. Twice the repetitions gain 3 dB well above this SINR, and 1.5 dB
        well below it.
    n_versions
        The redundancy versions that repetitions cycle through.
    """

    gap_db: float
    saturation: float
    estimation_lin: float
    n_versions: int

    def required_sinr_db(self, tbs_bits: ArrayLike, n_data_re: ArrayLike, n_rep: ArrayLike) -> Array:
        """Return the SINR on each occupied tone, for a block of `n_data_re` elements sent `n_rep` times."""
        efficiency = np.add(tbs_bits, CRC_BITS) / n_data_re
        ceiling = 2 * np.where(np.greater(n_rep, 1), self.n_versions, 1) / self.saturation
        combined_lin = -ceiling * np.log(np.maximum(1 - efficiency / ceiling, 0.02))
        useful_lin = from_db(self.gap_db) * combined_lin / n_rep
        # Only sinr**2 / (sinr + estimation_lin) of the SINR is useful; this is its inverse.
        return to_db((useful_lin + np.sqrt(useful_lin**2 + 4 * useful_lin * self.estimation_lin)) / 2)


UPLINK_CURVE = LinkCurve(gap_db=2.15, saturation=0.63, estimation_lin=0.07, n_versions=2)
"""Half the blocks fail here. It is the fit to the AWGN curves of Lujan et al. (2019), whose gap is 0.74 dB
at 10% errors and 0.15 dB at 50%, with 2 dB of receiver loss and the estimation loss of LENA-NB's tables."""
DOWNLINK_CURVE = LinkCurve(gap_db=4.3, saturation=0.917, estimation_lin=0.056, n_versions=1)
"""Half the blocks fail here. It is the fit to LENA-NB's standalone tables (Jörke et al., 2022), whose gap
is 11.3 dB at 10% errors, less their fading margin of 7 dB."""


def carrier_budget_db(*, uplink: bool) -> float:
    """Return the coupling loss at which the SINR over the whole 180 kHz carrier is 0 dB."""
    noise_figure_db = SITE_NOISE_FIGURE_DB if uplink else DEVICE_NOISE_FIGURE_DB
    power_dbm = DEVICE_POWER_DBM if uplink else SITE_POWER_DBM
    return power_dbm - noise_dbm(CARRIER_TONES * TONE_HZ, noise_figure_db)


def narrowing_gain_db(tones: ArrayLike) -> Array:
    """Return what each tone gains when a device puts its whole power into fewer of them."""
    return to_db(np.divide(CARRIER_TONES, tones))
