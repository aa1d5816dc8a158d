"""NB-IoT Release 13: block sizes, resource units, repetitions and timing (3GPP TS 36.211 and 36.213)."""

from dataclasses import dataclass

import numpy as np

from ranpilot.core.arrays import Ints

N_TBS_INDICES = 13
UNIT_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10)
"""Resource units (TS 36.213 Table 16.5.1.1-2) or downlink subframes (Table 16.4.1.3-1) of a block."""
UPLINK_REPETITIONS = (1, 2, 4, 8, 16, 32, 64, 128)
"""TS 36.213 Table 16.5.1.1-3."""
DOWNLINK_REPETITIONS = (*UPLINK_REPETITIONS, 192, 256, 384, 512, 768, 1024, 1536, 2048)
"""TS 36.213 Table 16.4.1.3-2."""
TONE_COUNTS = (1, 3, 6, 12)
CARRIER_TONES = 12
TONE_HZ = 15_000
CRC_BITS = 24

UPLINK_DELAYS_MS = (8, 16, 32, 64)
"""The empty subframes that a grant can put between itself and its uplink block (Table 16.5.1-1)."""
DOWNLINK_DELAYS = ((0, 4, 8, 12, 16, 32, 64, 128), (0, 16, 32, 64, 128, 256, 512, 1024))
"""Valid subframes before a downlink block, for a search space under 128 subframes and a longer one."""
DOWNLINK_LEAD_MS = 4
"""Empty subframes after a grant, before the downlink delay starts to count."""
ACK_DELAY_MS = 12
ACK_UNIT_MS = 2
TURNAROUND_MS = 3
"""A half-duplex device does not listen for this long after sending."""
UPLINK_RUN_MS, UPLINK_GAP_MS = 256, 40
"""A device pauses after each unbroken run, to correct its frequency."""
RESERVED_SUBFRAMES = (0, 5, 9, 10, 15)
"""The downlink subframes of every 20 that carry broadcast and synchronisation signals."""

# TS 36.213 Table 16.5.1.2-2: a row for each TBS index, a column for each unit count, 0 where undefined.
_UPLINK_BITS = (
    (16, 32, 56, 88, 120, 152, 208, 256),
    (24, 56, 88, 144, 176, 208, 256, 344),
    (32, 72, 144, 176, 208, 256, 328, 424),
    (40, 104, 176, 208, 256, 328, 440, 568),
    (56, 120, 208, 256, 328, 408, 552, 680),
    (72, 144, 224, 328, 424, 504, 680, 872),
    (88, 176, 256, 392, 504, 600, 808, 1000),
    (104, 224, 328, 472, 584, 712, 1000, 0),
    (120, 256, 392, 536, 680, 808, 0, 0),
    (136, 296, 456, 616, 776, 936, 0, 0),
    (144, 328, 504, 680, 872, 1000, 0, 0),
    (176, 376, 584, 776, 1000, 0, 0, 0),
    (208, 440, 680, 1000, 0, 0, 0, 0),
)
_MOST_DOWNLINK_BITS = 680


@dataclass(frozen=True, kw_only=True)
class ResourceUnit:
    """The smallest piece of a block: its width, length, data resource elements and highest TBS index."""

    tones: int
    duration_ms: int
    n_data_re: int
    top_i_tbs: int = 12


UPLINK_UNITS = (
    ResourceUnit(tones=1, duration_ms=8, n_data_re=96, top_i_tbs=10),
    ResourceUnit(tones=3, duration_ms=4, n_data_re=144),
    ResourceUnit(tones=6, duration_ms=2, n_data_re=144),
    ResourceUnit(tones=12, duration_ms=1, n_data_re=144),
)
"""NPUSCH format 1 at 15 kHz (TS 36.211 Table 10.1.2.3-1)."""
DOWNLINK_UNIT = ResourceUnit(tones=12, duration_ms=1, n_data_re=152)
"""One NPDSCH subframe of a standalone carrier with two antenna ports."""


def block_bits(*, uplink: bool) -> Ints:
    """Return the transport block sizes, of shape (TBS indices, unit counts), with 0 where there is none."""
    bits = np.array(_UPLINK_BITS)
    if not uplink:  # Table 16.4.1.5.1-1 stops at 680 bits, and differs in one cell
        bits[7, 5] = _MOST_DOWNLINK_BITS
        bits[bits > _MOST_DOWNLINK_BITS] = 0
    return bits
