"""Two processes on loopback, started as torchrun starts them."""

import json
import os
import socket
import subprocess
import sys
import time

import pytest

from seqrec_cli.data import storage
from seqrec_cli.evaluation.evaluate import evaluate
from seqrec_cli.runs.run import Record
from tests.logs import QUICK, dataset_of, quick_run, walks

SETTINGS = QUICK | {"epochs": 6, "patience": 0}


def start_pair(*options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    job |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    command = [sys.executable, "-m", "seqrec_cli", "train", "flsie", "--json", *options]
    command += [f"--set={name}={value}" for name, value in SETTINGS.items()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [
        subprocess.Popen(command, env=os.environ | job | {"RANK": rank}, **pipes) for rank in "01"
    ]


def test_a_job_that_loses_a_process_fails_then_resumes_to_one_process_accuracy(workspace):
    dataset = dataset_of(walks(users=500), attributes=True)
    workspace.save_dataset(dataset)
    folder = workspace.folder("run", "flsie-log-1")

    writer, other = start_pair()
    while not (storage.exists(folder) and Record.read(folder).epochs_done):
        assert writer.poll() is None, writer.stderr.read()
        time.sleep(0.01)
    other.kill()
    other.communicate()
    complaint = writer.communicate(timeout=120)[1]
    assert writer.returncode == 1
    assert "Start the job again with --resume" in complaint
    assert "Traceback" not in complaint

    printed, silent = (process.communicate(timeout=120) for process in start_pair("--resume"))
    result = json.loads(printed[0])
    assert silent == ("", "")
    assert (result["run"], result["world_size"]) == ("flsie-log-1", 2)
    assert 0 < result["resumed_from_epoch"] < 6
    together = evaluate(stage="model", split="valid").metrics["ndcg@10"]
    assert result["curve"][-1]["ndcg@10"] == pytest.approx(together)
    alone = quick_run(dataset, SETTINGS).record.curve[-1]["ndcg@10"]
    assert together == pytest.approx(alone, abs=0.02)
