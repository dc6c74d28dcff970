import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from vl_common.errors import UserError
from vl_common.files import rows
from vl_common.files.rows import read_rows


def test_parquet_is_read_without_its_pixels_and_within_a_limit(tmp_path, monkeypatch):
    path, row = tmp_path / "set[1].parquet", {"File Name": "a", "image": {"bytes": b"pixels", "path": "a"}, "n": [[1]]}
    pq.write_table(pa.Table.from_pylist([row] * 2), path)
    assert list(read_rows(path, ["id"]))[1] == (2, {"file_name": "a", "image": {"path": "a"}, "n": [[1]]})
    monkeypatch.setattr(rows, "MAX_PARQUET_ROWS", 1)
    with pytest.raises(UserError, match="holds 2 rows"):
        list(read_rows(path, ["id"]))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="not a readable Parquet file"):
        list(read_rows(path, ["id"]))
