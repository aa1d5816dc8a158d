"""The slice type and 5QI of known services.

The 5QIs are those of 3GPP TS 23.501 table 5.7.4-1. Which one suits which service is model-labelled from the
table's example uses: a starting point, not a standard.
"""

import math
import re

_KNOWN = {
    ("eMBB", 1): "vo5g vonr volte voip voice voicecall voipcall",
    ("eMBB", 2): "videocall videoconference videoconferencing",
    ("eMBB", 3): "gaming onlinegaming",
    ("eMBB", 4): "uhdvideostreaming",
    ("eMBB", 6): "video streaming videostreaming",
    ("eMBB", 8): "web webbrowsing browsing",
    ("eMBB", 9): "embb download filedownload backgrounddownload",
    ("eMBB", 71): "surveillance videosurveillance",
    ("eMBB", 80): "immerseexperience immersiveexperience ar vr xr",
    ("URLLC", 3): "smartgrid",
    ("URLLC", 65): "emergency emergencyservice",
    ("URLLC", 82): "urllc industryautomation ehealth",
    ("URLLC", 83): "connectedvehicles v2x",
    ("URLLC", 84): "its intelligenttransport intelligenttransportsystems",
    ("mMTC", 9): "mmtc miot iot iottemperature sensor metering",
}
_BY_NAME = {name: answer for answer, names in _KNOWN.items() for name in names.split()}


def slice_and_five_qi(service: str) -> tuple[str, float]:
    """Return a service's slice type and 5QI, or "" and NaN for a name that is not known."""
    return _BY_NAME.get(re.sub(r"[\W_]", "", service.casefold()), ("", math.nan))
