"""Exports of known tools: how to recognise them, and what their headers leave unsaid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ranpilot.io.names import split_unit, squash


@dataclass(frozen=True)
class Export:
    """One tool's export. Headers are given in lower case, without unit, letters and digits only.

    Attributes
    ----------
    signs
        Sets of headers, any one of which identifies the tool.
    units
        The unit of headers that state none.
    barred
        Headers, exactly as written, that look like a known column but are not.
    samples
        Headers that count the transmissions behind `mcs`; where all are 0, it is no decision.
    """

    remark: str = ""
    signs: tuple[str, ...] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    barred: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()


EXPORTS = {
    "Nemo": Export(
        "Recognised a Keysight Nemo export: PDSCH_MCS is the downlink MCS.",
        ("nrarfcn pdschmcs",),
    ),
    "G-NetTrack": Export(
        "Recognised a G-NetTrack export: Speed is in km/h, bit rates are in kbit/s, and NetworkMode tells "
        "5G rows from others.",
        ("operatorname networkmode", "networktech networkmode", "nrxrsrp dlbitrate"),
        units={"speed": "kmh", "dlbitrate": "kbps", "ulbitrate": "kbps"},
        barred=("Height",),
    ),
    "SCOPE": Export(
        "Recognised SCOPE/srsRAN KPM metrics: MCS and CQI are means over a report, dl_mcs is no decision "
        "where dl_n_samples is 0, and ul_sinr is not a downlink SINR.",
        ("dlnsamples txbratedownlink", "dlnsamples dlmcs"),
        samples=("dlnsamples",),
    ),
    "srsRAN JSON": Export(
        "Recognised srsRAN's JSON metrics: MCS and CQI are means over a report, dl_mcs is no decision where "
        "nothing was sent, and the SNRs are those of the uplink.",
        ("dlnofok dlnofnok dlmcs",),
        units={"dlbrate": "bps", "ulbrate": "bps", "dlbs": "bytes", "bsr": "bytes"},
        samples=("dlnofok", "dlnofnok"),
    ),
    "E2SM-KPM": Export(
        "Recognised E2SM-KPM metrics. srsRAN fills RSRP, RSRQ and CQI there with placeholders, so those are "
        "not taken as measurements unless --column names them.",
        ("drbuethpdl", "drbuethpul", "rruprbtotdl", "rruprbuseddl"),
        units={
            "drbuethpdl": "kbps",
            "drbuethpul": "kbps",
            "rruprbtotdl": "pct",
            "rruprbtotul": "pct",
            "drbrlcsdutransmittedvolumedl": "kbit",
            "drbrlcsdutransmittedvolumeul": "kbit",
        },
        barred=("RSRP", "RSRQ", "CQI", "rsrp", "rsrq"),
    ),
}


def stem_key(header: str) -> str:
    """Return a header in the form in which `Export` lists it."""
    return squash(split_unit(header)[0])


def recognise(headers: Sequence[str]) -> Export:
    """Return the export that has these headers, or one that says nothing."""
    keys = {stem_key(header) for header in headers}
    for export in EXPORTS.values():
        if any(keys.issuperset(sign.split()) for sign in export.signs):
            return export
    return Export()
