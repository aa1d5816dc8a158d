"""`predict` tells a table's recordings apart, and orders each, or says why it cannot."""

from pathlib import Path

import pandas as pd
import pytest

import ranpilot
from ranpilot.core.errors import InputError

STORED = Path(__file__).parents[1] / "formats" / "1"


@pytest.mark.parametrize(("run", "ours", "theirs"), [("mcs", "link", "RNTI"), ("nbiot", "device", "IMSI")])
def test_devices_stay_apart_under_another_usual_name(run, ours, theirs):
    rows, model = pd.read_csv(STORED / run / "rows.csv"), ranpilot.load(STORED / run)
    other = rows.assign(**{ours: 4711}, ack=0)
    expected = [*model.decide(rows)["decision"], *model.decide(other)["decision"]]
    renamed = model.decide(pd.concat([rows, other]).rename(columns={ours: theirs}))
    assert renamed["decision"].tolist() == expected
    assert f"Recordings are told apart by {theirs.lower()}." in renamed.attrs["remarks"]


def test_a_slot_number_that_wraps_is_refused():
    rows = pd.DataFrame({"link": 0, "slot": [18, 19, 19, 0, 1, 18], "cqi": 9})
    with pytest.raises(InputError, match="row 6: slot 18 comes again"):
        ranpilot.load(STORED / "mcs").decide(rows)
    assert len(ranpilot.load(STORED / "mcs").decide(rows[:3])) == 3
