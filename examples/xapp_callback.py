"""An xApp's callback: from a decoded E2SM-KPM report to each UE's service class, over KServe v1.

It needs the standard library alone. Train on logged reports that keep their KPM names, and serve the model:

ranpilot compare service kpm_logs/ --series ue --window-s 16 -o runs/kpm
ranpilot serve runs/kpm/model

Then call `ServiceClasses("127.0.0.1", 8000).on_report(time_s, report)` from the subscription's callback.
"""

import json
import os
from http.client import HTTPConnection

# The input that ranpilot makes of each metric, and the factor from the reported unit to the input's.
# Change a factor if the live stack's unit differs from that of the training logs.
METRICS = {
    "DRB.UEThpDl": ("drb_ue_thp_dl_kbps", 1),
    "DRB.UEThpUl": ("drb_ue_thp_ul_kbps", 1),
    "RRU.PrbTotDl": ("rru_prb_tot_dl_pct", 1),
    "RRU.PrbTotUl": ("rru_prb_tot_ul_pct", 1),
    "RRU.PrbUsedDl": ("rru_prb_used_dl", 1),
    "RRU.PrbUsedUl": ("rru_prb_used_ul", 1),
    "DRB.RlcSduDelayDl": ("drb_rlc_sdu_delay_dl", 1),
    "DRB.RlcSduTransmittedVolumeDL": ("drb_rlc_sdu_transmitted_volume_dl_kbit", 1),
    "DRB.RlcSduTransmittedVolumeUL": ("drb_rlc_sdu_transmitted_volume_ul_kbit", 1),
}


class ServiceClasses:
    """Asks the server about all UEs of a report at once, and keeps each UE's state between reports."""

    def __init__(self, host, port, model="service"):
        self.address, self.model, self.states = (host, port), model, {}
        self.inputs = {entry["name"] for entry in self._call("GET", f"/v2/models/{model}")["inputs"]}

    def on_report(self, time_s, report):
        """Take {"ueMeasData": {ue: {"measData": {metric: [values]}}}}, and return a prediction for each UE."""
        ues = report["ueMeasData"]
        if not ues:
            return {}
        request = {"instances": [self._instance(time_s, data["measData"]) for data in ues.values()]}
        if "state" in self.inputs:
            request["state"] = [self.states.get(ue) for ue in ues]  # None starts a new UE afresh
        reply = self._call("POST", f"/v1/models/{self.model}:predict", json.dumps(request))
        self.states = dict(zip(ues, reply.get("state", ()), strict=False))  # a UE that has left is forgotten
        return dict(zip(ues, reply["predictions"], strict=True))

    def _instance(self, time_s, measured):
        instance = {"time": time_s}
        for metric, (name, factor) in METRICS.items():
            if name in self.inputs:
                latest = (measured.get(metric) or [None])[-1]
                instance[name] = None if latest is None else latest * factor
        return instance

    def _call(self, method, path, body=None):
        token = os.environ.get("RANPILOT_TOKEN")
        connection = HTTPConnection(*self.address, timeout=5)
        try:
            connection.request(method, path, body, {"Authorization": f"Bearer {token}"} if token else {})
            reply = json.load(connection.getresponse())
        finally:
            connection.close()
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply
