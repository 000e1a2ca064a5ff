"""Time this checkout beside another one, taking turns: all users, one user, and training.

    git worktree add ../released 6619118
    (cd ../released && python setup.py build_ext --inplace)
    python benchmarks/beside_commit.py ../released beauty

The other checkout prepares the data and trains the run that both sides score, so it must be the
older one. Arguments after its path go to `seqrec prepare`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

USERS_TIMED = 300


def serve() -> None:
    """For each line of input, time both kinds of work once."""
    from seqrec_cli import Recommender

    recommender = Recommender.load()
    users = recommender.run.dataset.user_ids.tolist()
    users = users[:: max(len(users) // USERS_TIMED, 1)]
    for _ in sys.stdin:
        alone = [seconds(recommender.recommend, user) for user in users]
        everyone = seconds(lambda: list(recommender.blocks()))
        print(json.dumps({"One user": statistics.median(alone), "All users": everyone}), flush=True)


def seconds(work, *arguments) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def start(checkout: Path, *arguments: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def command(checkout: Path, *arguments: str) -> dict:
    process = start(checkout, "-m", "seqrec_cli", *arguments, "--json")
    output, _ = process.communicate()
    if process.returncode:
        sys.exit(f"`seqrec {' '.join(arguments)}` failed in {checkout}.")
    return json.loads(output)


def show(work: str, theirs: list[float], ours: list[float]) -> None:
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    other, mine = (statistics.median(each) for each in (theirs, ours))
    ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{work:<10} {other:9.4g} s, here {mine:9.4g} s: {ratio}")


def time_scoring(sides: list[Path], rounds: int) -> None:
    workers = [start(side, __file__, "--serve") for side in sides]
    figures: list[list[dict]] = [[], []]
    for _ in range(rounds + 1):
        for worker, own in zip(workers, figures, strict=True):
            print(file=worker.stdin, flush=True)
            own.append(json.loads(worker.stdout.readline()))
    for worker in workers:
        worker.communicate()
    for work in figures[0][0]:
        show(work, *([each[work] for each in own[1:]] for own in figures))


def time_training(sides: list[Path], seeds: int) -> None:
    times: list[list[float]] = [[], []]
    for seed in range(seeds):
        for side, own in zip(sides, times, strict=True):
            own.append(seconds(command, side, "train", "flsie", f"--seed={seed}"))
            metrics = command(side, "eval", "--split=valid")["metrics"]
            print(f"{side.name}, seed {seed}: validation NDCG@10 {metrics['ndcg@10']:.4f}")
    if seeds:
        show("Training", *times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, help="the older checkout, with its kernels built")
    parser.add_argument("--rounds", type=int, default=7, help="of scoring")
    parser.add_argument("--seeds", type=int, default=3, help="of training")
    arguments, source = parser.parse_known_args()
    sides = [arguments.other.resolve(), Path(__file__).resolve().parents[1]]
    with tempfile.TemporaryDirectory() as home:
        os.environ["SEQREC_HOME"] = home
        command(sides[0], "prepare", *source)
        command(sides[0], "train", "flsie", "--epochs=2")
        time_scoring(sides, arguments.rounds)
        time_training(sides, arguments.seeds)


if __name__ == "__main__":
    serve() if "--serve" in sys.argv else main()
