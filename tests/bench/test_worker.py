"""Training in real subprocesses."""

import json
import os
import signal
import subprocess
import sys

import pytest

from seqrec_cli.bench import plan
from seqrec_cli.bench.measure import measure
from seqrec_cli.runs.run import Run
from seqrec_cli.training.trainer import Observer
from tests.logs import QUICK, quick_run, same_arrays

SETTINGS = QUICK | {"epochs": 8, "patience": 0, "ranker": "off"}
OUTSIDE_THE_MINIMAL_RUNTIME = {"duckdb", "optuna", "pyarrow", "pooch", "fastexcel", "torch._dynamo"}


def test_a_killed_worker_loses_nothing_else_and_its_run_goes_on(dataset, workspace, monkeypatch):
    workers = []

    class Recorded(subprocess.Popen):
        def __enter__(self):
            workers.append(self)
            return self

    class OutOfMemory(Observer):
        def on_epoch(self, figures):
            workers[0].send_signal(signal.SIGKILL)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    chosen = plan.compare(dataset, ["pop"], changes=SETTINGS)
    broken = measure(chosen, observer=OutOfMemory())
    assert "killed" in broken.failures["flsie"]
    assert [row.label for row in broken.trained] == ["pop"]

    (name,) = measure(chosen).trained[0].records
    resumed = Run.open(name)
    assert resumed.record.resumed_from_epoch > 0
    assert len(workers) == 3
    assert same_arrays(resumed, quick_run(dataset, SETTINGS))


@pytest.mark.skipif(sys.platform != "linux", reason="the figures are Linux's")
def test_memory_is_each_runs_own_and_imports_stay_minimal(dataset, tmp_path):
    out = tmp_path / "results.json"
    arguments = ["--compare", "pop", "--epochs", "1", "--set", "ranker=off", "--set", "width=512"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "seqrec_cli", "bench", *arguments, "--out", out],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert process.returncode == 0, process.stderr[-2000:]
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & OUTSIDE_THE_MINIMAL_RUNTIME
    models = json.loads(out.read_text())["models"]
    assert 0 < models["pop"]["peak_memory"] < models["flsie"]["peak_memory"] - 50e6
