"""Tests of the readers, on the encodings and dialects that common applications write."""

import csv
import gzip
import io
import json
import lzma

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svae import InputError, tokenize
from svae.files.export import format_delimited, format_json
from svae.files.lines import Upload
from svae.files.options import AmbiguousColumnError, AmbiguousFormatError, ReadOptions
from svae.files.pairs import read_labelled_pairs, read_pairs
from svae.files.paragraphs import split_sentences
from svae.files.reader import load_corpus, read_sentences, read_table

LINES = [
    "The caf\u00e9 isn\u2019t open.",
    "NA",
    "",
    "We\u2019ll wait \u2013 \u201cpatiently\u201d.",
]
TEXT = "\n".join(LINES) + "\n"
ROWS = [["1", 'Well, he said "no"; twice.', "a"], ["2", "NA", "b"], ["3", "null", ""]]


def make_upload(text, name="table.csv"):
    return Upload(name, text.encode())


def format_csv(rows, separator=",", **dialect):
    csv.writer(text := io.StringIO(), delimiter=separator, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "name, content",
    [
        ("plain.txt", TEXT.encode()),
        ("marked.txt", TEXT.encode("utf-8-sig")),
        ("wide.txt", TEXT.encode("utf-16")),
        ("windows.txt", TEXT.replace("\n", "\r\n").encode("cp1252")),
        ("mac.txt", TEXT.replace("\n", "\r").encode()),
        ("packed.txt.gz", gzip.compress(TEXT.encode())),
        ("packed.txt.xz", lzma.compress(TEXT.encode("utf-16"))),
    ],
)
def test_read_sentences_handles_encodings_and_compression(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert list(read_sentences(tmp_path / name)) == LINES


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("cut.gz", gzip.compress(TEXT.encode())[:-9], "Cannot read"),
        ("fake.xz", b"just some plain text", "Cannot read"),
        ("picture.txt", b"\x89PNG\0\0\x81", "not text"),
        ("table.json", b"[1,", "not JSON"),
        ("table.xlsx", b"id,text", "as an Excel workbook"),
        ("table.parquet", b"id,text", "as Parquet"),
    ],
)
def test_read_error_names_file(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as error:
        list(read_sentences(tmp_path / name))
    assert name in str(error.value)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "title_rows", [[], [["Survey, 2026"], []], [["Survey", "", ""], ["", "", ""]]]
)
@pytest.mark.parametrize("name", ["text", " SENTENCE "])
def test_read_table_skips_titles_and_detects_separator(separator, title_rows, name):
    table = read_table(
        make_upload(format_csv([*title_rows, ["id", name, "label"], *ROWS, []], separator))
    )
    assert (table.rows, table.text_column) == (ROWS, 1)
    assert table.line_numbers == [len(title_rows) + 2 + row for row in range(3)]


@given(
    st.lists(st.lists(st.text('ab ,;"\n\t\u00e9'), min_size=2, max_size=2), min_size=1, max_size=5),
    st.sampled_from(",;"),
)
def test_read_table_round_trips_arbitrary_cells(cells, separator):
    rows = [[f"x{first}", f"y{second}"] for first, second in cells]
    assert read_table(make_upload(format_csv([["text", "note"], *rows], separator))).rows == rows


@given(
    st.binary(max_size=60) | st.text('a1,;|\t"{}[]:\n\r ').map(str.encode),
    st.sampled_from(["csv", "tsv", "json", "jsonl", "txt.gz"]),
)
def test_arbitrary_bytes_yield_table_or_input_error(content, suffix):
    try:
        table = read_table(Upload(f"file.{suffix}", content))
        assert len(table.texts) == len(table.line_numbers) >= len(table.validate_texts()[0])
    except InputError as error:
        assert "file." in str(error) or str(error).startswith(("Line", "Row"))


@pytest.mark.parametrize(
    "content, texts",
    [
        ("id,review\n1,It was very good\n2,Not for me", ["It was very good", "Not for me"]),
        ("1,It was very good\n2,Not for me", ["It was very good", "Not for me"]),
        (
            'id\treview\n1\t"Good\nand cheap too"\n2\tNot for me',
            ["Good\nand cheap too", "Not for me"],
        ),
        ('text\n"Two\nlines"\nOne', ["Two\nlines", "One"]),
        ('Text\nYes, it is.\n"No, it is not."', ["Yes, it is.", "No, it is not."]),
        ("Yes, it is.\nNo it is not.\nMaybe.", ["Yes, it is.", "No it is not.", "Maybe."]),
        ('text\tid\n"Stray quote\t1\nanother" one\t2', ['"Stray quote', 'another" one']),
    ],
)
def test_read_table_detects_text_column(content, texts):
    assert read_table(make_upload(content)).texts == texts


def test_json_lines_preserve_other_fields():
    lines = [json.dumps({"id": [n], "Text": text}) for n, text, _ in ROWS]
    table = read_table(make_upload("\n\n".join(lines), "rows.jsonl"))
    assert table.rows == [[[n], text] for n, text, _ in ROWS] and table.line_numbers == [1, 3, 5]


def test_ambiguous_column_error_lists_columns():
    file = make_upload("Question,Answer\nHow are you today?,I am very well.")
    with pytest.raises(AmbiguousColumnError, match=r"Question, Answer.*--column"):
        read_table(file)
    assert read_table(file, ReadOptions("answer")).texts == ["I am very well."]
    with pytest.raises(AmbiguousColumnError, match="no column 'reply'"):
        read_table(file, ReadOptions("reply"))


def test_invalid_rows_are_reported_by_line():
    table = read_table(make_upload("text,id\nFine,1\n,2\n\nToo, many,3\n?,4"))
    valid_texts, problems = table.validate_texts()
    assert valid_texts == {0: "Fine"}
    assert [problem[:6] for problem in problems] == ["Line 3", "Line 5", "Line 6"]
    with pytest.raises(InputError, match="line 3: a quote"):
        read_table(make_upload('text,id\nFine,1\n"Never closed,2\nLost,3'))


def test_load_corpus_rejects_paragraphs_without_split(tmp_path):
    (path := tmp_path / "book.txt").write_text("A title\n" + "The rain fell all night long. " * 9)
    with pytest.raises(InputError, match=r"paragraphs.*--split"):
        load_corpus([path])
    assert len(load_corpus([path], ReadOptions(split=True))) == 10


def test_split_sentences_handles_abbreviations_and_quotes():
    parts = ["Dr. Lee met J. Smith in the U.S. on Monday.", '"Why?"', "It cost 3.5 pounds!", "No."]
    assert split_sentences(" ".join(parts)) == parts


def test_format_delimited_escapes_formulas_and_control_characters():
    text = format_delimited([["=1+1", " @cmd", "-2+3", "-2.5", -1.0, "a\x1b[2J"]])
    assert text == "'=1+1,' @cmd,'-2+3,-2.5,-1,a\\x1b[2J\n"


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"
        '1\t7\t8\t"Go, now\tLeave\n0\t1\t2\tYes\tNo',
        "index\tsentence1\tsentence2\tscore\n0\tGo, now\tLeave\t1.0\n\n1\tYes\tNo\t0\n",
        '"Go, now",Leave,1.0\r\nYes,No,0\r\n',
        "Go, now;Leave;1,0\nYes;No;0\n",
        "1\tGo, now\tLeave\n0\tYes\tNo\n",
        "gold\tleft\tright\n1\tGo, now\tLeave\n0\tYes\tNo\n",
        "pair_ID\tsentence_A\tsentence_B\trelatedness_score\tentailment_judgment\n"
        "4\tGo, now\tLeave\t1\tNEUTRAL\n5\tYes\tNo\t0\tCONTRADICTION\n",
    ],
)
def test_read_pairs_supports_standard_layouts(tmp_path, content):
    (tmp_path / "pairs").write_bytes(content.encode())
    pairs = read_labelled_pairs(tmp_path / "pairs")
    assert [*map(tokenize, pairs.first)] == [["go", "now"], ["yes"]]
    assert pairs.second == ["Leave", "No"]
    assert pairs.values.tolist() == [1, 0]


@pytest.mark.parametrize(
    "content, cause",
    [
        ("a,b,1\ne,f,0\nc,d,high", "Line 3 .* 'high'"),
        ("sentence1,sentence2,score\n\nc,2", "Line 3 .* 2 columns"),
        (
            "id,left,right,score\n1,Go on now,Do leave now,N/A\n2,It is so,It is not,1",
            "Line 2 .* 'N/A'",
        ),
        ("", "empty"),
        ("".join(f"{n}\tGo now\tLeave\n" for n in range(9)), "counts the rows"),
    ],
)
def test_read_pairs_reports_invalid_line(tmp_path, content, cause):
    (tmp_path / "pairs").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_pairs(tmp_path / "pairs")


RUSSIAN = "\u041c\u044b \u0436\u0434\u0451\u043c \u043f\u043e\u0435\u0437\u0434"


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("Tea is \u20ac3 here.", "utf-8"),
        ("\u00a39", "utf-8"),
        (RUSSIAN, "utf-8"),
        (RUSSIAN, "cp1251"),
        ("The train was late again today.", "utf-16-le"),
    ],
)
def test_encoding_is_detected(text, encoding):
    assert read_table(Upload("a.txt", text.encode(encoding))).texts == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_detection_handles_late_non_ascii_byte(encoding):
    content = ("plain words " * 80 + "\n") * 10_000 + "The caf\u00e9 is shut."
    table = read_table(Upload("a.txt", content.encode(encoding)))
    assert table.texts[-1] == "The caf\u00e9 is shut."
    assert ("1252" in table.describe_source()) == (encoding == "cp1252")


def test_encoding_option_overrides_detection():
    file = Upload("a.txt", "\u0141\u00f3d\u017a".encode("cp1250"))
    assert read_table(file, ReadOptions(encoding="cp1250")).texts == ["\u0141\u00f3d\u017a"]
    for encoding, cause in (
        ("utf-8", "not all in utf-8"),
        ("klingon", "no encoding"),
        ("zip", "no "),
    ):
        with pytest.raises(InputError, match=cause):
            read_table(file, ReadOptions(encoding=encoding))


A, B = "The bus came very late.", "We all walked home instead."


@pytest.mark.parametrize(
    "content, texts",
    [
        (f"n,kind,body\n1,text,Hello\n2,text,{A}\n3,text,{B}", ["Hello", A, B]),
        (f"1,text,{A}\n2,image,{B}", [A, B]),
        (f"good\tOn time\nbad\t{A}\ngood\t{B}", ["On time", A, B]),
        (f"n,rider comment,was it on time?\n1,{A},no\n2,{B},not quite", [A, B]),
        (f"n,text,Would you take this bus again?\n1,{A},3\n2,{B},4", [A, B]),
        (f"Nr.,text\n1,{A}\n2,{B}", [A, B]),
        (f"n|text|mood\n1|{A}|sad", [A]),
        (f",Trip,\nn,said,stars\n1,{A},2\n2,{B},3", [A, B]),
        (f"1|{A}\n2|{B}", [A, B]),
        (f"1,\n2,{A}\n3,{B}", ["", A, B]),
        (f"who,said\nMary Ann Lee,{A}\nJo Beth Ray,{B}", [A, B]),
        (f'text\n{A}\n""\n{B}\n""\n', [A, "", B, ""]),
        (f"text\n{A}\n\n{B}\n\n", [A, "", B]),
        (f"text,n\n{A},1\n,\n\n{B},3\n,\n", [A, "", B]),
    ],
)
def test_read_table_detects_header_and_rows(content, texts):
    assert read_table(make_upload(content)).texts == texts


@pytest.mark.parametrize(
    "content, option, value, texts",
    [
        (
            "n,note,day\n1,Fine,May 2 2021\n2,Too hot,May 3 2021",
            "column",
            "note",
            ["Fine", "Too hot"],
        ),
        (f"Good morning\n{A}", "header", False, ["Good morning", A]),
        (f"Rider comment\n{A}", "header", True, [A]),
        ("Yes, it came.\nNo, it left.", "separator", "", ["Yes, it came.", "No, it left."]),
    ],
)
def test_ambiguous_format_error_names_resolving_option(content, option, value, texts):
    with pytest.raises(AmbiguousFormatError, match=f"--{option}") as raised:
        read_table(make_upload(content))
    assert raised.value.option == option
    assert read_table(make_upload(content), ReadOptions(**{option: value})).texts == texts


def test_text_file_with_header_requires_column_option():
    file = make_upload(f"n\ttext\n1\t{A}", "a.txt")
    with pytest.raises(AmbiguousFormatError, match="--column"):
        read_table(file)
    table = read_table(file, ReadOptions("text"))
    assert table.texts == list(read_sentences(file, ReadOptions("text"))) == [A]
    assert (
        table.describe_source() == "Read a.txt: 1 row, column 'text', with a header, tab-separated."
    )
    assert read_table(file, ReadOptions(separator="")).texts == ["n\ttext", f"1\t{A}"]
    with pytest.raises(AmbiguousColumnError, match="no column 'txet'"):
        read_sentences(file, ReadOptions("txet"))


def test_read_sentences_ignores_column_option_for_prose():
    assert list(read_sentences(make_upload(f"{A}\n{B}", "a.txt"), ReadOptions("review"))) == [A, B]


@pytest.mark.parametrize(
    "name, write",
    [
        ("a.xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2)),
        ("a.parquet", lambda frame, path: frame.astype({"text": "category"}).to_parquet(path)),
        ("a.ndjson", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("a.jsonl", lambda frame, path: frame.to_json(path, orient="records", indent=1)),
        ("a.json", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        *(
            ("a.json", lambda frame, path, orient=orient: frame.to_json(path, orient=orient))
            for orient in ("records", "columns", "index", "split", "table")
        ),
    ],
)
def test_read_table_supports_excel_parquet_and_json(tmp_path, name, write):
    frame = pd.DataFrame({"n": [-5, 6, 7], "size": [0.123456789, 1.5, 2], "text": [A, None, "NA"]})
    write(frame, tmp_path / name)
    table = read_table(tmp_path / name)
    assert table.texts == [A, "", "NA"]
    assert [*map(str, table.rows[0][-3:])] == ["-5", "0.123456789", A]


def test_split_joins_wrapped_lines():
    book = "PART ONE\nThe Bus\n\nThe bus came\nvery late. Then Mr.\nLee walked\nhome.\n\nIt rained."
    sentences = ["PART ONE", "The Bus", A, "Then Mr. Lee walked home.", "It rained."]
    table = read_table(file := make_upload(book, "a.txt"), ReadOptions(split=True))
    assert table.texts == list(read_sentences(file, ReadOptions(split=True))) == sentences
    assert table.line_numbers == [1, 2, 4, 5, 9]


def test_split_preserves_row_without_text():
    table = read_table(make_upload(f"n,text\n1,{A} {B}\n2,\n3,{A}"), ReadOptions(split=True))
    assert table.rows == [["1", A], ["1", B], ["2", ""], ["3", A]]


def test_export_preserves_input_cells():
    row = f"{A},-5,+3,-5%,-,007, padded ,1.50\n"
    assert format_delimited(read_table(make_upload(f"text,a,b,c,d,e,f,g\n{row}")).rows) == row


def test_format_json_replaces_non_finite_values_with_null():
    assert format_json({"a": [float("nan"), (float("inf"), 1.5)]}) == '{"a": [null, [null, 1.5]]}'
