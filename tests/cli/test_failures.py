"""Signals, and memory running out."""

import errno
import json
import logging
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from seqrec_cli import train
from seqrec_cli.bench import worker
from seqrec_cli.training import memory
from seqrec_cli.training.losses import Objective
from tests.logs import dataset_of, walks


def throw(error):
    raise error


def exhaust_duckdb():
    database = pytest.importorskip("duckdb").connect(config={"memory_limit": "1MB"})
    database.sql("SELECT list(range) FROM range(10000000)").fetchall()


@pytest.fixture(autouse=True)
def dataset(workspace):
    workspace.save_dataset(dataset_of(walks(20)))


@pytest.mark.parametrize(
    "exhaust",
    [
        lambda: np.empty(1 << 58, np.int8),
        lambda: torch.empty(1 << 58, dtype=torch.int8),
        lambda: throw(RuntimeError("std::bad_alloc")),
        lambda: throw(OSError(errno.ENOMEM, "Cannot allocate memory")),
        exhaust_duckdb,
    ],
)
@pytest.mark.parametrize("place", [(Objective, "forward"), (np, "load")])
def test_running_out_of_memory_gets_one_message(seqrec, monkeypatch, exhaust, place):
    monkeypatch.setattr(*place, lambda *_, **__: exhaust())
    outcome = seqrec("train", "gru4rec")
    assert outcome.code == 1 and "Error: The machine ran out of memory" in outcome.err


def test_a_bench_worker_that_runs_out_of_memory_says_so(monkeypatch, capsys, workspace):
    monkeypatch.setattr(np, "load", lambda *_, **__: throw(MemoryError()))
    request = {
        "workspace": str(workspace.root),
        "dataset": "log",
        "threads": torch.get_num_threads(),
    }
    monkeypatch.setattr(logging.getLogger("seqrec_cli"), "handlers", [])
    worker.main(json.dumps(request))
    assert '{"error": "The machine ran out of memory' in capsys.readouterr().out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_partial_file(seqrec, monkeypatch, workspace, tmp_path, number):
    train("pop")
    (out := tmp_path / "lists.csv").write_text("yesterday")
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(number))
    assert seqrec("recommend", "--all", "--out", out).code == 128 + number
    assert seqrec("train", "pop").code == 128 + number
    assert out.read_text() == "yesterday"
    assert not [*tmp_path.rglob("*.partial"), *workspace.root.glob("runs/pop-log-2/**/arrays-*")]


def test_sigterm_ends_a_query_and_removes_the_scratch_folder(tmp_path):
    pytest.importorskip("duckdb")
    program = """
import os, signal, threading
from seqrec_cli.data.readers.database import open_database
from seqrec_cli.failures import interruptible, stopping_like_ctrl_c

with stopping_like_ctrl_c(), open_database() as database:
    interruptible.add(database.connection)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGTERM]).start()
    database.rows("SELECT sum(hash(range)) FROM range(1_000_000_000_000)")
"""
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr, list(scratch.iterdir())) == (143, b"", [])


def test_only_the_command_line_tunes_the_allocator(seqrec, monkeypatch):
    calls = []
    monkeypatch.setattr(memory.platform, "libc_ver", lambda: calls.append(1) or ("", ""))
    train("gru4rec", settings={"epochs": 1})
    assert not calls
    seqrec("train", "pop")
    assert calls
