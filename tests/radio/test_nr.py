import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranpilot.core.errors import InputError
from ranpilot.radio import bler, nr


@pytest.mark.parametrize("table", [1, 2, 3])
@pytest.mark.parametrize(("name", "ours"), [("mcs", nr.mcs_table), ("cqi", nr.cqi_table)])
def test_tables_equal_the_standard(data, table, name, ours):
    rows = pd.read_csv(data / f"mcs/standard/{name}_tables.csv").query("table == @table")
    assert ours(table).qm.tolist() == rows.qm.tolist()
    assert (ours(table).code_rate * 1024).tolist() == rows.rate_x1024.tolist()


@pytest.mark.parametrize("name", ["tbs_vectors", "tbs_edge_cases"])
def test_transport_blocks_are_exact(data, name):
    for row in pd.read_csv(data / f"mcs/standard/{name}.csv").itertuples():
        n_re = nr.data_re_count(
            row.n_prb,
            n_symbols=row.n_symbols,
            n_dmrs_re_per_prb=row.n_dmrs_re_per_prb,
            n_overhead_re_per_prb=row.n_overhead_re_per_prb,
        )
        rate = row.rate_x1024 / 1024
        bits = nr.transport_block_bits(row.qm, rate, n_re, n_layers=row.layers, scaling=row.tb_scaling)
        assert bits == row.tbs
        if name == "tbs_vectors":
            assert nr.code_block_count(bits, rate) == row.n_code_blocks_sionna


def test_small_sizes_equal_the_standard(data):
    assert list(nr.SMALL_TBS_BITS) == pd.read_csv(data / "mcs/standard/tbs_small_table.csv").tbs.tolist()


@given(table=st.integers(1, 3), n_prb=st.integers(1, 273), n_layers=st.integers(1, 4))
def test_code_blocks_fit_the_decoder_and_sizes_follow_the_allocation(table, n_prb, n_layers):
    n_re = nr.data_re_count(n_prb)
    blocks = nr.transport_blocks(table, n_re, n_layers=n_layers)
    assert (blocks.tbs_bits % 8 == 0).all()
    assert (blocks.code_block_bits <= np.where(blocks.schemes.code_rate <= 0.25, 3840, 8448)).all()
    assert blocks.tbs_bits == pytest.approx(blocks.schemes.efficiency * n_re * n_layers, rel=0.06, abs=24)


def test_resource_blocks_fill_most_of_the_carrier():
    assert nr.prb_count(20e6, 15e3) == 106
    assert nr.prb_count(100e6, 30e3) == 273
    with pytest.raises(InputError, match="give 5e6, 10e6"):
        nr.prb_count(7e6, 15e3)


def test_ten_percent_points_match_simulated_ldpc(data):
    rows = pd.read_csv(data / "mcs/bler/own_ldpc_thresholds.csv").query("cbs >= 500")
    assert len(rows.groupby(["table", "mcs"])) == 86
    schemes = nr.Schemes(rows.qm.to_numpy(), rows.rate_x1024.to_numpy() / 1024)
    assert np.abs(bler.required_sinr_db(0.1, schemes, rows.cbs.to_numpy()) - rows.snr10_db).max() < 0.5


@pytest.mark.parametrize("target", [1e-5, 0.01, 0.1, 0.5])
def test_thresholds_give_their_error_rate(target):
    blocks = nr.transport_blocks(2, nr.data_re_count(106))
    sinr_db = bler.mcs_thresholds_db(blocks, target)
    rates = bler.block_error_rate(sinr_db, blocks.schemes, blocks.code_block_bits, blocks.n_code_blocks)
    assert rates == pytest.approx(target)


def test_highest_mcs_skips_a_threshold_that_is_out_of_order():
    assert bler.highest_mcs([-1, 0, 2.5, 9], np.array([0.0, 3.0, 2.0, 5.0])).tolist() == [-1, 0, 2, 3]
