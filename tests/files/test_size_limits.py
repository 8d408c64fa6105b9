"""Tests that commands reject oversized files, in a subprocess with memory and CPU limits."""

import gzip
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

resource = pytest.importorskip("resource")

MEGABYTE = {"spaces": b" " * 10**6, "lines": b"a\n" * 500_000, "commas": b"a," * 400_000 + b"\n"}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def run_rejected_command(*arguments):
    command = [sys.executable, "-m", "svae", *arguments]
    result = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=set_resource_limits, timeout=300
    )
    assert result.returncode == 2, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    "command, name, content_kind, megabytes, cause",
    [
        ("encode", "bomb.txt.gz", "spaces", 20_000, "over 500 MB"),
        ("encode", "line.txt.gz", "spaces", 400, "over 1,000,000 characters"),
        ("encode", "rows.txt.gz", "lines", 400, "over 5,000,000 lines"),
        ("encode", "wide.csv.gz", "commas", 400, "over 1,000 columns"),
        ("app", "many.txt.gz", "lines", 1, "the limit is 100,000"),
    ],
)
def test_command_rejects_file_over_limit(tmp_path, command, name, content_kind, megabytes, cause):
    (tmp_path / name).write_bytes(gzip.compress(MEGABYTE[content_kind]) * megabytes)
    assert cause in run_rejected_command(command, tmp_path / name)


def test_json_rows_are_counted_before_parsing(tmp_path):
    rows = gzip.compress(b'"ab",' * 200_000) * 300
    start, end = gzip.compress(b'{"text": ['), gzip.compress(b'"ab"]}')
    (tmp_path / "a.json.gz").write_bytes(start + rows + end)
    assert "over 5,000,000" in run_rejected_command("encode", tmp_path / "a.json.gz")


def test_csv_cells_are_counted_before_parsing(tmp_path):
    rows = gzip.compress((b"ab," * 999 + b"ab\n") * 1_000) * 102
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"text" + b",n" * 999 + b"\n") + rows)
    assert "over 100,000,000 cells" in run_rejected_command("encode", tmp_path / "a.csv.gz")


def test_encode_rejects_workbook_over_decompressed_size_limit(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/sharedStrings.xml", "w") as strings,
    ):
        for _ in range(501):
            strings.write(MEGABYTE["spaces"])
    assert "over 500 MB" in run_rejected_command("encode", tmp_path / "a.xlsx")


def test_encode_rejects_sparse_sheet_over_column_limit(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "text"
    book.save(tmp_path / "a.xlsx")
    assert "over 1,000 columns" in run_rejected_command("encode", tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    "rows, length, cause", [(20_000, 10**6, "over 500 MB"), (5_000_001, 1, "over 5,000,000")]
)
def test_encode_rejects_dictionary_encoded_parquet_over_limit(tmp_path, rows, length, cause):
    column = pa.DictionaryArray.from_arrays(pa.repeat(0, rows), ["a" * length])
    pyarrow.parquet.write_table(pa.table({"text": column}), tmp_path / "a.parquet")
    assert cause in run_rejected_command("encode", tmp_path / "a.parquet")
