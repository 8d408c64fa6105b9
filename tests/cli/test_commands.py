import io
import json
import subprocess
import sys
from dataclasses import replace
from itertools import permutations
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pytest
import typer

import svae
from svae.analysis.words import explain_words
from svae.checkpoint.format import Checkpoint
from svae.cli import root_command
from svae.text.vocabulary import END_ID

TEXTS = ["We need more water.", "The game ended in a draw."]


def parse_tsv(result):
    return pd.read_csv(io.StringIO(result.out), sep="\t")


def test_reconstruct_matches_python_api_line_for_line(run_cli, default_models):
    result = run_cli("reconstruct", "-", "--model", "vae", stdin=f"{TEXTS[0]}\n\n?!\n{TEXTS[1]}\n")
    first, last = default_models["vae"].reconstruct(TEXTS)
    assert result.out.splitlines() == [first, "", "", last]
    assert result.code == 1 and "Line 3 has no words" in result.err


def test_reconstruct_decodes_posterior_mean_by_default(run_cli, default_models):
    model, texts = default_models["svae"], [" ".join(TEXTS * 3), *TEXTS]
    for samples, flags in (0, []), (5, ["--samples=5"]):
        result = run_cli("reconstruct", "-", *flags, stdin="\n".join(texts))
        assert result.out.splitlines() == model.decode(model.encode(texts, samples))


def test_reconstruct_returns_unknown_words(run_cli, loose_models):
    text = "We met Qwzxia in the city."
    result = run_cli("reconstruct", "-", "--model=svae-loose", stdin=text)
    assert result.out.splitlines() == loose_models["svae"].reconstruct(text)
    assert "qwzxia" in result.out


def test_generation_options_match_python_api(run_cli, toy_model_directory):
    model, flag = svae.load(toy_model_directory), f"--model={toy_model_directory}"
    result = run_cli("sample", flag, "--temperature=2", "--top-p=0.99", "--seed=3")
    assert result.out.splitlines() == model.sample(10, 3, temperature=2, top_p=0.99)
    texts = ["the old cat eats bread", "the owl sings songs"]
    for method in "slerp", "linear":
        result = run_cli("interpolate", *texts, flag, "--steps=30", "--method", method)
        assert result.out.splitlines() == model.interpolate(*texts, 30, method=method)
    for option, sources in ("--log-probability", texts), (f"--given={texts[0]}", texts[:1]):
        actual = parse_tsv(run_cli("score", "-", flag, option, stdin="\n".join(texts)))
        expected = model.log_probability(texts, model.encode(sources))
        np.testing.assert_allclose(actual.log_probability, expected, rtol=1e-4, atol=1e-5)
    for arguments, message in (
        (["sample", "--temperature=-1"], "temperature is -1"),
        (["sample", "--top-p=2"], "top_p is 2"),
        (["interpolate", *texts, "--method=cubic"], "method is 'cubic'"),
        (["score", "-", "--given=?!"], "--given has no words"),
    ):
        result = run_cli(*arguments, flag, stdin=texts[0])
        assert result.code == 2 and message in result.err


def test_reconstruct_reports_output_length_cap(run_cli, toy_model_directory, tmp_path):
    checkpoint = Checkpoint.load(toy_model_directory)
    checkpoint.weights["decoder.word_bias"][END_ID] = -1e4
    replace(checkpoint).save(tmp_path)
    result = run_cli("reconstruct", "-", "--model", tmp_path, stdin="the cat")
    assert len(result.out.split()) == 40 and "40-word cap" in result.err


def test_encode_matches_python_api_on_stdout_and_npy(run_cli, default_models, tmp_path):
    text, expected = "\n\n".join(TEXTS), default_models["svae"].encode(TEXTS)
    printed = np.loadtxt(io.StringIO(run_cli("encode", "-", stdin=text).out))
    assert run_cli("encode", "-", "--out", tmp_path / "z.npy", stdin=text).code == 0
    for latents in printed, np.load(tmp_path / "z.npy"):
        np.testing.assert_allclose(latents[[0, 2]], expected, atol=1e-2)
        assert np.isnan(latents[1]).all()


def test_attention_prints_weights_and_influence_per_word(run_cli, default_models):
    table = parse_tsv(run_cli("attention", "-", "--explain", stdin="Go home\nqwzx"))
    assert table[["line", "word", "known"]].to_numpy().tolist() == [
        [1, "go", True],
        [1, "home", True],
        [2, "qwzx", False],
    ]
    assert table.weight.sum() == pytest.approx(2, abs=1e-3)
    expected = explain_words(default_models["svae"], "Go home").influence
    assert list(table.influence[:2]) == pytest.approx(list(expected), abs=1e-3)


def test_impute_matches_python_api(run_cli, default_models):
    table = parse_tsv(run_cli("impute", "-", "--top-k", 3, stdin="we need more ___"))
    assert list(table.text) == list(default_models["svae"].impute("we need more ___", 3).text)


@pytest.mark.parametrize(
    "arguments, stdin, message",
    [
        (["encode", "-"], "", "is empty"),
        (["encode", "absent.txt"], "", "Cannot read absent.txt"),
        (["encode", "-", "--out", "notes.txt"], "go", ".npy"),
        (["reconstruct", "-", "--model", "nope"], "go", "no model at nope"),
        (["encode", "-", "--separator", "::"], "go", "--separator is '::'"),
        (["attention", "-"], "a " * 300, "300 words"),
        (["impute", "-"], "nothing missing", "no gap"),
        (["app", "--model", "nope"], "", "no model at"),
        (["app", "absent.csv"], "", "absent.csv is not a file"),
        (["download", "everything"], "", "Choose from"),
    ],
)
def test_invalid_input_exits_2_with_one_line_error(run_cli, arguments, stdin, message):
    result = run_cli(*arguments, stdin=stdin)
    assert (result.code, result.out) == (2, "")
    assert message in result.err and len(result.err.splitlines()) == 1


@pytest.mark.parametrize(
    "arguments, stdin, message",
    [
        (["reconstruct", "-", "--beam", "0"], "go", "beam is 0"),
        (["evaluate", "latent", "-"], "a " * 50, "1 lines are longer"),
    ],
)
def test_error_after_reading_is_last_stderr_line(run_cli, arguments, stdin, message):
    result = run_cli(*arguments, stdin=stdin)
    assert (result.code, result.out) == (2, "") and message in result.err.splitlines()[-1]


@pytest.mark.parametrize(
    "command, new_column", [("reconstruct", "reconstruction"), ("encode", "z1")]
)
def test_table_output_preserves_input_rows_and_columns(run_cli, tmp_path, command, new_column):
    (tmp_path / "rows.csv").write_text("id;Text;note\n007;We need water.;=1+1\n008;?;NA\n")
    result = run_cli(command, tmp_path / "rows.csv")
    table = pd.read_csv(io.StringIO(result.out), dtype=str, keep_default_na=False)
    assert table.iloc[:, :3].to_numpy().tolist() == [
        ["007", "We need water.", "'=1+1"],
        ["008", "?", "NA"],
    ]
    assert [bool(cell) for cell in table[new_column]] == [True, False]
    assert result.code == 1 and "Line 3" in result.err


def test_jsonl_input_produces_jsonl_output(run_cli, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"id": 7, "text": "We need water."}')
    row = json.loads(run_cli("reconstruct", tmp_path / "rows.jsonl", "--model=svae-loose").out)
    assert row == {"id": 7, "text": "We need water.", "reconstruction": "we need water"}


def test_column_option_parses_stdin_as_table(run_cli):
    result = run_cli("reconstruct", "-", "--column=b", "--model=svae-loose", stdin="a,b\n1,Go home")
    assert result.out.endswith(",go home\n")


def test_error_escapes_control_characters_in_file_name(run_cli):
    assert "\x1b" not in run_cli("encode", "\x1b[2J.txt").err


def test_closed_pipe_prints_no_error(toy_text_file):
    command = [sys.executable, "-m", "svae", "encode", toy_text_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().count(b"\t") == 299
        process.stdout.close()
        assert [line[:5] for line in process.stderr] == [b"Read ", b"Words"]


def test_version_is_printed_and_every_help_has_example(run_cli):
    assert run_cli("--version").out == f"svae {svae.__version__}\n"
    commands = typer.main.get_command(root_command).commands
    for names in [[name] for name in commands] + [
        ["evaluate", n] for n in commands["evaluate"].commands
    ]:
        assert "Example: " in run_cli(*names, "--help").out


def test_file_commands_expose_read_options(run_cli):
    experiments = typer.main.get_command(root_command).commands["evaluate"].commands
    names = ["app", "encode", "reconstruct", "attention", "impute", "prepare", "train"]
    for command in [[name] for name in names] + [["evaluate", name] for name in experiments]:
        help_text = run_cli(*command, "--help").out
        assert all(option in help_text for option in ("--no-header", "--separator", "--encoding"))


def test_ambiguous_header_error_names_option_and_read_summary_is_logged(run_cli, tmp_path):
    (path := tmp_path / "a.csv").write_bytes("Dzie\u0144 dobry\nGo home, now".encode("cp1250"))
    flags = ["--encoding", "cp1250", "--separator", "none"]
    ambiguous = run_cli("reconstruct", path, *flags)
    assert ambiguous.code == 2 and "--no-header" in ambiguous.err
    result = run_cli("reconstruct", path, *flags, "--no-header")
    assert f"Read {path}: 2 rows, column '1', without a header, in cp1250." in result.err
    assert result.out.splitlines()[1].startswith("Dzie\u0144 dobry,")


@pytest.mark.parametrize(
    "command", ["encode", "reconstruct", "attention", "impute", "evaluate reconstruction"]
)
def test_unknown_word_rate_and_line_numbers_are_logged(run_cli, command):
    result = run_cli(*command.split(), "-", "--model", "vae", stdin="we need qwzx ___\n\nqwzx ___")
    assert result.code == 0 and "unknown to vae: 50.0%" in result.err
    (warning,) = (line for line in result.err.splitlines() if "no word known" in line)
    assert warning.split()[1] == "3"


def test_similarity_with_leading_score_column_prints_strict_json(run_cli, tmp_path):
    (tmp_path / "a.tsv").write_text("4.5\tGo home\tGo home\n0.2\tqwzx\tqwzx")
    result = run_cli("evaluate", "similarity", tmp_path / "a.tsv", "--model", "ae", "--json")
    assert json.loads(result.out, parse_constant=pytest.fail)["experiment"] == "similarity"
    assert "2 pairs, scored in column 1" in result.err and "pair 2 of" in result.err


def test_train_logs_read_summary_and_unknown_word_rate(run_cli, toy_model_directory, tmp_path):
    flags = ["--words-from", toy_model_directory, "--steps", 1]
    # The rows differ, since training excludes duplicates of validation sentences.
    rows = (f"1|the qwzx{a}{b}\n" for a, b in permutations(ascii_lowercase[:25], 2))
    (tmp_path / "a.csv").write_text("n|text\n" + "".join(rows))
    result = run_cli("train", tmp_path / "a.csv", "--out", tmp_path / "m", *flags)
    assert result.code == 0
    assert "600 rows, column 'text'" in result.err and "unknown to the model: 50.0%" in result.err


def test_encode_writes_nan_at_index_of_empty_row(run_cli, tmp_path):
    (tmp_path / "a.csv").write_text('text\nGo home\n""\nIt rained')
    result = run_cli("encode", tmp_path / "a.csv", "--out", tmp_path / "z.npy")
    assert np.isnan(np.load(tmp_path / "z.npy")[:, 0]).tolist() == [False, True, False]
    assert result.code == 1 and "Line 3 is empty" in result.err


def test_encode_overwrites_only_managed_output(run_cli, tmp_path):
    np.save(out := tmp_path / "z.npy", np.ones((2, 300), "<f4"))
    rejected = run_cli("encode", "-", "--out", out, stdin="go")
    assert rejected.code == 2 and "--overwrite" in rejected.err and (np.load(out) == 1).all()
    assert run_cli("encode", "-", "--out", out, "--overwrite", stdin="go").code == 0
    assert run_cli("encode", "-", "--out", out, stdin="go\nhome\nnow").code == 0
    assert np.load(out, mmap_mode="r").shape == (3, 300)
    (text := tmp_path / "text.npy").write_text("go")
    assert run_cli("encode", text, "--out", text, "--overwrite").code == 2
    assert text.read_text() == "go"
