import csv
import json
import os
import subprocess
import sys

import duckdb
import pytest

from seqrec_cli.scoring.scorer import Scorer


def rows_of(recommender, k):
    return [
        (result.user, rank, *each)
        for result in recommender.recommend_all(k)
        for rank, each in enumerate(result, 1)
    ]


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_has_a_row_per_recommendation(served, walker, tmp_path):
    path = tmp_path / "lists.CSV"
    report = served(walker, "--all", "-k", 3, "--out", path, "--json").json
    header, *rows = read_csv(path)
    assert header == ["user", "rank", "item", "score"]
    assert (report["users"], report["rows"], len(rows)) == (300, 900, 900)
    for row, (user, rank, item, score, _) in zip(rows, rows_of(walker, 3), strict=True):
        assert row[:3] == [user, str(rank), item] and float(row[3]) == pytest.approx(score, 1e-6)
    assert served(walker, "--all", "-k", 3).out == path.read_text()


def test_no_csv_cell_is_a_formula(odd, tmp_path):
    odd.export(tmp_path / "lists.csv")
    header, *rows = read_csv(tmp_path / "lists.csv")
    assert header[4] == "name" and 'x,"y' in {row[0] for row in rows}
    assert {row[2]: row[4] for row in rows} == {
        "0": "'=SUM(A1:A9)",
        "7": "'+44 phone",
        "007": '12" [bold]pizza[/bold], hot',
        "NA": "",
        "1e3": "two\nlines",
        "a,b": "'@café \x1b[31m",
        "-5": "'-10% off",
        "'=cmd()": "plain",
    }


def test_parquet_and_json_lines_keep_every_text(served, odd, tmp_path):
    odd.export(tmp_path / "lists.parquet")
    assert duckdb.read_parquet(str(tmp_path / "lists.parquet")).fetchall() == rows_of(odd, 10)
    odd.export(tmp_path / "lists.jsonl")
    text = (tmp_path / "lists.jsonl").read_text()
    assert [*map(json.loads, text.splitlines())] == [r.as_json() for r in odd.recommend_all()]
    assert served(odd, "--all", "--json").out == text


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_stopped_export_leaves_the_old_file(shop, tmp_path, monkeypatch, suffix):
    path, top, calls = tmp_path / f"lists.{suffix}", Scorer.top, []
    path.write_text("yesterday")

    def failing_later(*arguments):
        calls.append(1)
        if len(calls) > 1:
            raise KeyboardInterrupt
        return top(*arguments)

    monkeypatch.setattr(Scorer, "top", failing_later)
    monkeypatch.setattr("seqrec_cli.scoring.requests._PLACES_PER_BLOCK", 50)
    with pytest.raises(KeyboardInterrupt):
        shop.export(path)
    assert path.read_text() == "yesterday" and list(tmp_path.iterdir()) == [path]


def test_a_replaced_file_keeps_its_permissions(odd, write):
    path = write("yesterday")
    path.chmod(0o640)
    odd.export(path)
    assert path.read_text().startswith("user,") and path.stat().st_mode & 0o777 == 0o640


def test_one_list_can_be_written(served, shop, tmp_path):
    assert served(shop, "--user", "42", "--out", tmp_path / "one.csv").code == 0
    assert [row[2] for row in read_csv(tmp_path / "one.csv")[1:]] == shop.recommend("42").ids
    assert served(shop, "--history", "1", "--out", tmp_path / "one.parquet").code == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lists.xlsx", "no format"), ("no/lists.csv", "does not exist"), ("input.csv", "overwrite")],
)
def test_a_bad_destination_is_refused(served, odd, write, tmp_path, name, cause):
    kept = write("7\n")
    outcome = served(odd, "--all", "--exclude", kept, "--out", tmp_path / name)
    assert outcome.code == 2 and cause in outcome.err and kept.read_text() == "7\n"


def test_a_closed_pipe_is_quiet_on_the_minimal_runtime(home, shop):
    without_readers = (
        "import sys; sys.modules.update(duckdb=None, pyarrow=None, scipy=None);"
        "from seqrec_cli.cli.app import main; main()"
    )
    command = [sys.executable, "-c", without_readers, "recommend", shop.run.name, "--all"]
    environment = os.environ | {"SEQREC_HOME": str(home.root)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        assert process.stdout.readline() == "user,rank,item,score,name\n"
        process.stdout.close()
        assert [line[:4] for line in process.stderr] == ["Run "]
