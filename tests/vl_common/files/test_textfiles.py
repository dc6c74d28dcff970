import re

import pytest

from vl_common.errors import UserError
from vl_common.files.textfiles import read_json, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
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


@pytest.mark.parametrize(("text", "encoding"), [("Кошка сидит на окне", "cp1251"), ("猫が窓にいる", "shift_jis")])
def test_another_code_page_is_never_read_in_silence_and_its_text_reads_as_utf_8(tmp_path, capsys, text, encoding):
    path, content = tmp_path / "metadata.csv", f"file_name,text\r\na.jpg,{text}\r\n"
    path.write_bytes(content.encode(encoding))
    try:
        read_text(path)
        message = capsys.readouterr().err
    except UserError as error:
        message = str(error)
    assert re.search(r"metadata\.csv is not (text in UTF-8|Unicode).* save it as UTF-8", message)
    path.write_bytes(content.encode())
    assert read_text(path) == content


@pytest.mark.parametrize(
    "caption", ["€9", "the €5 note", "猫", "A nice brûlée", "A nice ½ on a mat", "a cat 猫", "🐱 on a mat"]
)
def test_a_short_utf_8_file_is_not_taken_for_windows_1252(tmp_path, caption):
    content = f"file_name,text\r\n0.jpg,{caption}\r\n" + f"1.jpg,{caption}\r\n" * 11
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert read_text(tmp_path / "a.csv") == content


@pytest.mark.parametrize("text", ["a_b", "a_b\n", "pêche", "pêche\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_short_name_is_not_taken_for_utf_16_and_a_guess_is_named(tmp_path, capsys, text, encoding):
    (tmp_path / "classes.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "classes.txt") == text
    is_guess = encoding == "cp1252" and not text.isascii()
    assert ("classes.txt is not Unicode, and was read as Windows-1252" in capsys.readouterr().err) == is_guess
