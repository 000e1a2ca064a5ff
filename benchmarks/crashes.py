"""Kill prepare, train and export at random moments, and check what each leaves behind.

python benchmarks/crashes.py [KILLS]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from seqrec_cli import Run, Workspace
from seqrec_cli.runs.run import Record

TRAIN = ["train", "flsie", "--data", "demo", "--epochs", "4", "--set", "width=16", "--resume"]
# The command starts in a process that has its imports behind it, so that kills land in the work.
PROGRAM = """
import sys
import seqrec_cli.data.readers.events, seqrec_cli.serving.recommender, seqrec_cli.training.train
from seqrec_cli.cli.app import main
print(flush=True)
main()
"""


def seqrec(arguments: list[str], kill_after: float | None = None) -> tuple[bool, float]:
    """Whether the command was killed, and how long it ran."""
    command = [sys.executable, "-c", PROGRAM, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        process.stdout.readline()
        began = time.perf_counter()
        try:
            assert process.wait(kill_after) == 0, arguments
        except subprocess.TimeoutExpired:
            process.kill()
        return process.wait() < 0, time.perf_counter() - began


def write_log(path: Path, seed: int) -> None:
    rows = np.random.default_rng(seed).integers(5000, size=(100_000, 3))
    np.savetxt(path, rows, "%d", ",", header="user_id,item_id,timestamp", comments="")


def kill_prepare(folder: Path, kills: int) -> Counter[str]:
    commands, fingerprints, outcomes = [], [], Counter[str]()
    for seed in range(2):
        write_log(folder / f"{seed}.csv", seed)
        commands.append(["prepare", str(folder / f"{seed}.csv"), "--name", "log"])
        seconds = seqrec(commands[-1])[1]
        fingerprints.append(Workspace().load_dataset("log").fingerprint)
    current = 1
    while outcomes.total() < kills:
        killed, _ = seqrec(commands[1 - current], random.uniform(0, seconds))
        before, current = current, fingerprints.index(Workspace().load_dataset("log").fingerprint)
        outcomes["earlier dataset" if current == before else "new dataset"] += killed
    return outcomes


def kill_train(kills: int) -> Counter[str]:
    outcomes, seed = Counter[str](), 0
    while outcomes.total() < kills:
        seed += 1
        command = [*TRAIN, "--seed", str(seed)]
        seconds = seqrec([word for word in command if word != "--resume"])[1]
        unbroken = Run.open()
        unbroken.folder.rename(unbroken.folder.parent.parent / f"unbroken-{seed}")
        while seqrec(command, random.uniform(0, seconds * 0.7))[0]:
            runs = [Run.open(name) for name in Record.all(Workspace())]
            done = max(
                [run.record.epochs_done for run in runs if run.record.seed == seed], default=0
            )
            outcomes[f"after epoch {done}"] += 1
        resumed = Run.open()
        assert resumed.record.seed == seed and resumed.arrays.keys() == unbroken.arrays.keys()
        assert all(np.array_equal(each, resumed.arrays[n]) for n, each in unbroken.arrays.items())
    return outcomes


def kill_export(folder: Path, kills: int) -> Counter[str]:
    path, outcomes = folder / "all.csv", Counter[str]()
    command = ["recommend", "--all", "-k", "100", "--out", str(path)]
    seconds = seqrec(command)[1]
    whole = path.read_bytes()
    while outcomes.total() < kills:
        path.write_bytes(b"earlier")
        killed, _ = seqrec(command, random.uniform(0, seconds))
        outcomes[{b"earlier": "earlier file", whole: "new file"}[path.read_bytes()]] += killed
    return outcomes


def main(kills: int) -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["SEQREC_HOME"] = str(folder / "home")
        seqrec(["prepare", "demo"])
        print("prepare:", dict(kill_prepare(folder, kills * 3 // 10)))
        print("train, each resumed to the unbroken run's bits:", dict(kill_train(kills * 4 // 10)))
        print("export:", dict(kill_export(folder, kills * 3 // 10)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
