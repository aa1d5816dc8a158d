"""Inputs past the documented limits are refused by a process that has too little memory to hold them."""

import gzip
import os
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

resource = pytest.importorskip("resource")
CAP_BYTES = 900_000_000


def sparse(path):
    with path.open("wb") as stream:
        stream.truncate(3_000_000_000)


def gzip_bomb(path):
    path.write_bytes(gzip.compress(bytes(20_000_000)) * 100)


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b"")
        archive.filelist[0].file_size = 3_000_000_000


def dictionary_bomb(path):
    cells = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int8), ["a" * 100_000])
    pq.write_table(pa.table({"service": cells}), path, store_schema=False)


def prefix_bomb(path):
    rows = pa.table({"service": ["a" * 100_000] * 500})
    with pq.ParquetWriter(
        path, rows.schema, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ) as file:
        for _ in range(22):
            file.write_table(rows)


@pytest.mark.parametrize(
    ("command", "name", "write"),
    [
        ("compare service", "kpis.csv", sparse),
        ("compare mcs", "log.csv.gz", gzip_bomb),
        ("compare service", "kpis.xlsx", zip_bomb),
        ("compare service", "kpis.parquet", dictionary_bomb),
        ("compare service", "kpis.parquet", prefix_bomb),
        ("compare beam", "rays.npz", zip_bomb),
        ("compare cell", "reports.csv", sparse),
        ("map --buildings", "city.geojson.gz", gzip_bomb),
        ("compare nbiot --config", "options.toml", sparse),
    ],
)
def test_an_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, command, name, write):
    write(tmp_path / name)
    ended = subprocess.run(
        [sys.executable, "-m", "ranpilot", *command.split(), name],
        cwd=tmp_path,
        env=os.environ
        | {"ARROW_DEFAULT_MEMORY_POOL": "system", "ARROW_IO_THREADS": "1", "OMP_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert ended.returncode == 1
    assert ended.stderr.startswith(f"Error: {name} has more than")
    assert "limit" in ended.stderr
    assert [path.name for path in tmp_path.iterdir()] == [name]
