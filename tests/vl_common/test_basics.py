import pytest

from vl_common.bootstrap import clustered_interval
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.seeds import derive_seed
from vl_common.textfiles import read_json, read_text
from vl_common.threads import cores_per_process, in_threads


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_json_reads_the_same_in_every_encoding(tmp_path, encoding):
    (tmp_path / "a.json").write_bytes('{"name":\r\n"café"}'.encode(encoding))
    assert read_json(tmp_path / "a.json") == {"name": "café"}


def test_an_oversized_file_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("x" * 11)
    with pytest.raises(UserError, match="the limit is"):
        read_text(tmp_path / "a.txt", max_bytes=10)


@pytest.mark.parametrize("text", ["", '{"a": ', "[" * 100_000])
def test_broken_json_names_its_file(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UserError, match=r"a\.json is not valid JSON"):
        read_json(tmp_path / "a.json")


def test_iou():
    assert iou([0, 0, 4, 4], [2, 0, 4, 4]) == pytest.approx(1 / 3)
    assert iou([0, 0, 4, 4], [5, 5, 4, 4]) == iou([0, 0, 0, 0], [0, 0, 0, 0]) == 0


def test_repeating_rows_within_an_image_does_not_narrow_the_interval():
    values = [0, 1] * 20
    once = clustered_interval(values, range(40))
    assert once.low < once.mean == 0.5 < once.high
    assert clustered_interval(values * 5, list(range(40)) * 5) == once


def test_seed_parts_do_not_run_together():
    assert derive_seed(1, 23) != derive_seed(12, 3)


def test_threads_keep_the_order():
    assert list(in_threads(str, range(20), workers=3)) == list(map(str, range(20)))


def test_the_launchers_single_thread_setting_is_overridden(monkeypatch):
    monkeypatch.setattr("vl_common.threads.usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION", raising=False)
    assert cores_per_process() == 1
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert cores_per_process() == 4
