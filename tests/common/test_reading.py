import gzip

import pytest

from otxgraph.common.reading import open_trace, read_head, read_text, read_typed_text

TABLE = "Duration (µs),Name\n1,piñata\n" + "2,gemm\n" * 20_000 + "3,café\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "data",
    [TABLE.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16")]
    + [f"\ufeff{TABLE}".encode("utf-16-be")],
    ids=["utf-8", "utf-8-sig", "utf-16", "big-endian"],
)
def test_each_unicode_encoding_gives_the_same_text(tmp_path, data, pack):
    (file := tmp_path / "table").write_bytes(pack(data))
    assert read_text(file) == read_typed_text(file) == TABLE
    assert read_head(file).startswith("Duration (µs)".encode())
    with open_trace(file) as stream:
        assert stream.read() == TABLE.encode()


@pytest.mark.parametrize("text", [TABLE, "a.png,1\n" * 50_000 + "é.png,2\n"], ids=["early", "late"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_spreadsheets_letters_are_kept(tmp_path, text, encoding):
    (file := tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    assert read_typed_text(file) == text


@pytest.mark.parametrize("stray", [b"\xff", b"\xe9", b"\x81"])
@pytest.mark.parametrize("place", [0, 25, -1])
def test_a_stray_byte_in_a_tools_file_costs_one_character(tmp_path, stray, place):
    (file := tmp_path / "table").write_bytes(
        TABLE[:place].encode() + stray + TABLE[place:].encode()
    )
    assert read_text(file) == f"{TABLE[:place]}\ufffd{TABLE[place:]}"


@pytest.mark.parametrize("data", [b"", b"SQLite format 3\0" + b"a\0" * 99, b"NVR\0"])
def test_what_is_not_text_is_left_as_it_is(tmp_path, data):
    (file := tmp_path / "database").write_bytes(data)
    assert read_head(file) == data
