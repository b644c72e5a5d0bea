import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
import zipfile

import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.scanning import decoding as text
from hpcstruct.formats.text.scanning.decoding import read_chunks, read_lines, read_text

LINES = ["naïve\tA", "", "日本 \U0001f600\u2028x\x0cy\x85z", "last"]
CLEAN = "\n".join(LINES) + "\n"
WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return str(tmp_path / "file")

    return save


@pytest.mark.parametrize("chunk_bytes", [1, 7, 4096])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", each) for each in ["utf-8", *WIDE])]
)
def test_any_unicode_file_reads_alike(saved, monkeypatch, encoding, mark, line_end, chunk_bytes):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    written = CLEAN.replace("\n", line_end)
    path = saved((mark + written).encode(encoding))
    assert read_text(path) == CLEAN
    assert list(read_lines(path)) == list(enumerate(LINES, 1))
    assert "".join(read_chunks(path)) == written


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_packed_data_is_read_from_files_pipes_and_standard_input(saved, monkeypatch, pack):
    data = pack(CLEAN.encode("utf-16"))
    assert read_text(saved(data)) == CLEAN
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert read_text("-") == CLEAN
    reader, writer = os.pipe()
    os.write(writer, data)
    os.close(writer)
    assert read_text(f"/dev/fd/{reader}") == CLEAN
    os.close(reader)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_damaged_packed_files_are_refused(saved, pack):
    data = pack(CLEAN.encode())
    for damaged in (data[:-9], data[:24] + bytes(8) + data[32:]):
        with pytest.raises(InputError, match="damaged or cut short"):
            read_text(saved(damaged))


def test_marks_of_joined_files_are_dropped_but_not_a_word_that_is_one(saved):
    assert read_text(saved("\ufeffa O\n\ufeffb O\n\ufeff O\n".encode())) == "a O\nb O\n\ufeff O\n"


@pytest.mark.parametrize("chunk_bytes", [1, 5, 4096])
def test_a_wrong_encoding_is_refused_at_its_line(saved, monkeypatch, chunk_bytes):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    path = saved("one\r\ntwo\r\ncafé au lait\r\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 3: the text is not UTF-8.*--encoding"):
        read_text(path)
    assert read_text(path, "cp1252") == "one\ntwo\ncafé au lait\n"


@pytest.mark.parametrize("first_word", ["word", "Привет", "日本", "一", "\U0001f600"])
@pytest.mark.parametrize("encoding", WIDE)
def test_wide_text_without_a_mark_needs_its_encoding_named(saved, encoding, first_word):
    written = f"{first_word} O\n{CLEAN}"
    path = saved(written.encode(encoding))
    assert read_text(path, encoding) == written
    with pytest.raises(InputError, match=r"line 1: there are zero bytes.*--encoding"):
        read_text(path)
    with pytest.raises(InputError, match=r"line 1: .*--encoding"):
        read_text(path, encoding[:6])


@pytest.mark.parametrize("name", ["utf-16-be", "UTF-16BE"])
def test_the_wrong_byte_order_is_refused(saved, name):
    with pytest.raises(InputError, match=r"line 1: the text is not UTF-16-?BE"):
        read_text(saved("one\ntwo\n".encode("utf-16-le")), name)


@pytest.mark.parametrize("chunk_bytes", [5, 4096])
@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
def test_damaged_unicode_is_refused_at_its_line(saved, monkeypatch, encoding, chunk_bytes):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    good = "\ufeff" + "word\n" * 300
    cut_short = (good + "日").encode(encoding)[:-1]
    for data in (cut_short, (good + "\udc00a\n").encode(encoding, "surrogatepass")):
        with pytest.raises(InputError, match=r"line 301: the text is not UTF-\d+\. "):
            read_text(saved(data))


def test_a_named_encoding_that_needs_a_mark_is_refused_without_one(saved):
    with pytest.raises(InputError, match="line 1: the text is not UTF-16"):
        read_text(saved("ab O\n\n".encode("utf-16-le")), "utf-16")


def test_a_mark_outranks_the_named_encoding(saved):
    assert read_text(saved(CLEAN.encode("utf-8-sig")), "latin-1") == CLEAN


@pytest.mark.parametrize("name", ["utf-9", "hex", "rot13", ""])
def test_an_unknown_encoding_is_named(saved, name):
    with pytest.raises(InputError, match=f"--encoding is '{name}'"):
        read_text(saved(b"a\n"), name)


def test_what_is_not_text_is_named(saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.txt", CLEAN)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(saved(b"a\n"), "a.txt")
    for name, cause in [
        ("a.zip", "ZIP archive"),
        ("a.tgz", "tar archive"),
        ("absent", "no such file"),
        (".", "this is a folder"),
        ("a.zip/a.txt", "cannot be read"),
    ]:
        with pytest.raises(InputError, match=f"{re.escape(str(tmp_path / name))}: .*{cause}"):
            read_text(str(tmp_path / name))
    for data, cause in [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary data"),
        (b"a\n" * 400 + bytes(100), "line 401: there are zero bytes"),
        (b"ab O\nc\0\tO\nd O\ne O\n", "line 2: there are zero bytes"),
        (b"\n<!DOCTYPE html>\n<html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_text(saved(data))


def test_an_overlong_line_is_refused_without_reading_it_all(monkeypatch):
    stream = io.BytesIO(b"a\n" + b"x" * 10 * text.CHUNK_BYTES)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    with pytest.raises(InputError, match="standard input, line 2: the line is longer"):
        list(read_lines("-", max_line=1000))
    assert stream.tell() <= 2 * text.CHUNK_BYTES


def test_closed_standard_input_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(InputError, match="standard input: it is closed"):
        read_text("-")


@pytest.mark.parametrize("text", [b"\0ab\n", b"a\0b\n", b"ab\0\n", b"abcd\0\0\0\nefgh"])
def test_a_stray_zero_byte_is_named_and_not_taken_for_wide_text(saved, text):
    with pytest.raises(InputError, match=r"line 1: there are zero bytes.*--encoding"):
        read_text(saved(text))
