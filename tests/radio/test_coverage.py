from dataclasses import replace

import numpy as np
import pytest

from ranpilot.city.buildings import Buildings
from ranpilot.city.frame import Frame
from ranpilot.city.generated import generate_city
from ranpilot.city.model import City
from ranpilot.city.sites import Sites
from ranpilot.core.parallel import using_jobs
from ranpilot.radio import nr
from ranpilot.radio.antenna import Sector
from ranpilot.radio.coverage import radio_map, serve_points
from ranpilot.radio.reception import LinkBudget


def at_origin(sites_m, budget, **columns):
    sites = Sites.at(sites_m, **{"height_m": 25} | columns)
    city = City(frame=Frame(), buildings=Buildings(), streets=None, sites=sites)
    return {name: values[0] for name, values in serve_points(city, np.zeros((1, 2)), budget)[1].items()}


def test_a_lone_cell_gives_the_textbook_link_budget():
    found = at_origin([(15, 0)], LinkBudget(channel="uma", power_dbm=40))
    loss_db = 28 + 22 * np.log10(np.hypot(15, 23.5)) + 20 * np.log10(2.1)
    assert found["path_loss_db"] == pytest.approx(loss_db)
    assert found["rsrp_dbm"] == pytest.approx(40 - 10 * np.log10(12 * 106) - loss_db)
    assert found["rssi_dbm"] == pytest.approx(40 - loss_db, abs=0.01)
    assert found["rsrq_db"] == pytest.approx(-10.79, abs=0.01)
    assert found["sinr_db"] == pytest.approx(40 - loss_db + 174 - 10 * np.log10(12 * 106 * 15e3) - 9)
    assert (found["mcs"], found["rate_bps"]) == (28, pytest.approx(77.896e6))


@pytest.mark.parametrize(
    ("changes", "carriers_hz", "sinr_db"),
    [({}, np.nan, 0), ({"load": 0.25}, np.nan, 6.02), ({}, [2.1e9, 2.11e9], 3.05)],
)
def test_an_equal_neighbour_interferes_by_its_load_and_overlap(changes, carriers_hz, sinr_db):
    found = at_origin([(50, 0), (-50, 0)], LinkBudget(power_dbm=50, **changes), carrier_hz=carriers_hz)
    assert found["sinr_db"] == pytest.approx(sinr_db, abs=0.02)


def test_cells_on_their_own_carriers_do_not_interfere():
    budget = LinkBudget(own_carriers=True)
    assert at_origin([(50, 0), (-50, 0)], budget)["sinr_db"] == at_origin([(50, 0)], budget)["sinr_db"]


def test_a_far_user_is_in_outage():
    found = at_origin([(4000, 0)], LinkBudget())
    assert (found["outage"], np.isnan(found["mcs"]), found["rate_bps"]) == (True, True, 0)


def test_a_sector_points_clockwise_from_north_and_tilts_down():
    budget = LinkBudget(sector=Sector(gain_dbi=17, vertical_width_deg=10))

    def gain_db(azimuth_deg, tilt_deg):  # the user is east of the site, 45 degrees below it
        turned = at_origin([(-23.5, 0)], budget, azimuth_deg=azimuth_deg, tilt_deg=tilt_deg)
        return turned["rsrp_dbm"] - at_origin([(-23.5, 0)], budget)["rsrp_dbm"]

    assert [gain_db(90, 45), gain_db(122.5, 45), gain_db(90, 40), gain_db(270, 45)] == pytest.approx(
        [17, 14, 14, -8]
    )


@pytest.mark.parametrize("own_carriers", [False, True])
def test_the_default_budget_uses_every_mcs(own_carriers):
    columns = radio_map(generate_city(), LinkBudget(own_carriers=own_carriers)).columns
    assert set(columns["mcs"][~columns["outage"]]) == set(range(len(nr.mcs_table(1))))
    assert 0 < columns["outage"].mean() < 0.02
    assert np.isfinite(columns["sinr_db"]).all()


def test_the_map_does_not_depend_on_the_number_of_jobs():
    city = generate_city()
    city = replace(city, sites=city.sites.in_sectors(3))
    with using_jobs(2):
        parallel = radio_map(city, pixel_m=15).columns
    np.testing.assert_equal(parallel, radio_map(city, pixel_m=15).columns)
