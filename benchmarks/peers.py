"""seqrec beside RecBole and RecTools, on a prepared dataset. See benchmarks/README.md."""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE
from typing import Any

import numpy as np

import seqrec_cli
from seqrec_cli import Dataset, Run, SeqrecError, Workspace
from seqrec_cli.data.ragged import owners_of
from seqrec_cli.training.memory import keep_freed_memory
from seqrec_cli.training.trainer import Observer

HERE = Path(__file__).resolve().parent
BATCH_SIZE, WINDOW, K = 256, 50, 10
WARM_UP_STEPS, FEWEST_STEPS = 2, 5
SINGLES = 100
# Always timed, and for longer, because FLSIE is set beside it too.
ANCHOR = "GRU4Rec"
GIGABYTE = 1e9

# Our settings for RecBole's default sizes, dropout and loss. The width is 64 in all.
LIKE_RECBOLE: dict[str, dict[str, Any]] = {
    "GRU4Rec": {"window": WINDOW, "hidden": 128, "layers": 1, "dropout": 0.3},
    "SASRec": {"window": WINDOW, "layers": 2, "heads": 2, "expansion": 4}
    | {"positions": True, "recency": 0, "dropout": 0.5, "attention_dropout": 0.5},
    "Caser": {"window": WINDOW, "horizontal": 8, "vertical": 4, "dropout": 0.4}
    | {"rectified": True, "user_vector": True, "tied": True},
    "NARM": {"window": WINDOW, "hidden": 128, "dropout": 0.25, "state_dropout": 0.5},
    "STAMP": {"window": WINDOW, "dropout": 0},
    "SHAN": {"window": WINDOW, "short_window": 2, "dropout": 0},
    "FPMC": {"loss": "bpr", "window": 1, "dropout": 0},
    "BPR": {"loss": "bpr", "dropout": 0},
}
# The loss does not change the time of serving, and a sampled one trains sooner.
LIKE_RECTOOLS = LIKE_RECBOLE["SASRec"] | {"expansion": 1, "loss": "sampled", "negatives": 64}


def training(dataset: Dataset, options: argparse.Namespace) -> None:
    """An epoch of each baseline beside RecBole's, then the whole of `train flsie`."""
    keep_freed_memory()  # as `seqrec train` does
    request = {"batch_size": BATCH_SIZE, "warm_up": WARM_UP_STEPS, "fewest": FEWEST_STEPS}
    epochs = {}
    print_header(["Model", "RecBole, s", "Its steps timed", "Ours, s", "Ratio"])
    with started_peer("recbole", "recbole_epochs.py", dataset, request) as ask:
        for name in dict.fromkeys([ANCHOR, *options.models]):
            peer = ask({"model": name, "seconds": options.seconds * (4 if name == ANCHOR else 1)})
            with tempfile.TemporaryDirectory() as folder:
                run, steps = one_epoch(name, dataset, Workspace(folder), LIKE_RECBOLE[name])
            if steps != peer["all_steps"]:
                sys.exit(f"RecBole's epoch has {peer['all_steps']} steps, and ours {steps}.")
            theirs, ours = peer["seconds"], run.record.curve[0]["seconds"]
            epochs[name], timed_steps = theirs, f"{peer['steps']} of {steps}"
            print_row([name, f"{theirs:.1f}", timed_steps, f"{ours:.2f}", f"{theirs / ours:.1f}x"])
    if options.presets:
        print(f"\nAs shares of the RecBole {ANCHOR} epoch above, which is different work:\n")
        print_flsie(dataset, options.presets, epochs[ANCHOR])
    print_machine(dataset, peer)


def print_flsie(dataset: Dataset, presets: list[str], peer_seconds: float) -> None:
    print_header(["Run", "Epoch, s", "Share", "Whole, s", "Share", "Peak GB", "HR@10", "NDCG@10"])
    for preset in presets:
        flags = ["--data", dataset.name, "--preset", preset, "--json"]
        seconds, output = command("train", "flsie", *flags)
        record = json.loads(output)
        metrics = json.loads(command("eval", record["run"], "--json")[1])["metrics"]
        cells = [f"{record['run']} ({preset})"]
        for ours in (statistics.median(record["epoch_seconds"]), seconds):
            cells += [f"{ours:.1f}", f"{ours / peer_seconds:.2f}"]
        cells.append(f"{record['peak_memory'] / GIGABYTE:.2f}")
        print_row([*cells, f"{metrics['hr@10']:.4f}", f"{metrics['ndcg@10']:.4f}"])


def serving(dataset: Dataset, options: argparse.Namespace) -> None:
    """Evaluation and recommendations beside RecTools' SASRec, taking turns."""
    run = seqrec_cli.Run.open(options.run)
    if run.record.fingerprint != dataset.fingerprint:
        sys.exit(f"The run {run.name} is not of the dataset {dataset.name}. Give --data or --run.")
    if options.rounds < 1:
        sys.exit("--rounds must be at least 1.")
    singles = list(range(0, dataset.user_count, max(dataset.user_count // SINGLES, 1)))
    request = {"k": K, "exclude": run.record.repeats == "exclude", "singles": singles}
    with (
        tempfile.TemporaryDirectory() as folder,
        started_peer("rectools", "rectools_serving.py", dataset, request) as ask,
    ):
        sasrec, _ = one_epoch("SASRec", dataset, Workspace(folder), LIKE_RECTOOLS)
        ours = partial(our_serving, run.record.repeats, singles, Path(folder, "lists.csv"))
        sides = {
            "RecTools' SASRec": partial(ask, {}),
            "Our SASRec": ours(sasrec, "model"),
            f"{run.name}, first stage": ours(run, "transitions"),
            f"{run.name}, in full": ours(run, "ranker"),
        }
        rounds = [[side() for side in sides.values()] for _ in range(options.rounds)]

    print_header(["Work", "Side", "Median (range), ms", "Ratio (range)"])
    for work, peer_work, label in (
        ("eval", "eval", "Evaluate"),
        ("all", "all", "All users to CSV"),
        ("one", "one", "One user"),
        ("one", "bare", "One user, beside RecTools' bare network"),
    ):
        theirs = [each[0][peer_work] for each in rounds]
        for place, side in enumerate(sides):
            times = [each[place][work] for each in rounds] if place else theirs
            ratios = [peer / own for peer, own in zip(theirs, times, strict=True)]
            milliseconds = spread([1000 * each for each in times])
            print_row([label, side, milliseconds, spread(ratios) if place else ""])
    has = "a" if run.record.has_ranker else "no"
    print(f"\n{options.rounds} rounds. {run.name} has {has} re-ranker.")
    print_machine(dataset, rounds[0][0])


@contextmanager
def started_peer(
    peer: str, script: str, dataset: Dataset, request: dict[str, Any]
) -> Iterator[Callable[[dict[str, Any]], dict[str, Any]]]:
    """A function that has the peer's process time some work. Between calls that process is idle."""
    python = HERE / ".envs" / peer / "bin" / "python"
    if not python.exists():
        sys.exit(f"{peer} is not installed. Run benchmarks/install_peers.sh {peer}")
    words = [python, HERE / "peer_side" / script, json.dumps({**request, "window": WINDOW})]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        export_log(dataset, Path(folder, "log", "log.inter"))
        with subprocess.Popen(
            words, cwd=folder, stdin=PIPE, stdout=PIPE, stderr=errors, text=True
        ) as process:

            def ask(work: dict[str, Any]) -> dict[str, Any]:
                print(json.dumps(work), file=process.stdin, flush=True)
                for line in process.stdout:
                    if line.startswith("{"):
                        return json.loads(line)
                errors.seek(0)
                sys.exit(f"{script} failed:\n{errors.read()[-3000:]}")

            yield ask


def export_log(dataset: Dataset, path: Path) -> None:
    """Positions stand in for times, so a peer's leave-one-out split is exactly ours."""
    lengths = np.diff(dataset.offsets)
    if dataset.split.kind != "last" or lengths.min() < 3:
        sys.exit("The peers need a leave-one-out dataset whose users all have 3 events or more.")
    rows = np.column_stack([owners_of(lengths), dataset.items, np.arange(dataset.event_count)])
    path.parent.mkdir()
    header = "user_id:token\titem_id:token\ttimestamp:float"
    np.savetxt(path, rows, fmt="%d", delimiter="\t", header=header, comments="")


def one_epoch(
    name: str, dataset: Dataset, workspace: Workspace, sizes: dict[str, Any]
) -> tuple[Run, int]:
    """A baseline's run of one whole epoch with plain Adam, and its number of steps."""
    steps = 0

    class Counter(Observer):
        def on_step(self, done: int, total: int) -> None:
            nonlocal steps
            steps = total

    plain = vars(seqrec_cli.Settings()) | {"epochs": 1, "batch_size": BATCH_SIZE, "width": 64}
    settings = plain | {"loss": "softmax", "optimizer": "adam"} | sizes
    run = seqrec_cli.train(
        name, dataset, settings=settings, workspace=workspace, observer=Counter()
    )
    return run, steps


def our_serving(
    repeats: str, singles: list[int], out: Path, run: Run, stage: Any
) -> Callable[[], dict[str, float]]:
    """A function that times one round."""
    recommender = seqrec_cli.Recommender.load(run, repeats=repeats, stage=stage)
    users = [run.dataset.user_ids[number] for number in singles]
    evaluate = partial(seqrec_cli.evaluate, run, ks=[K], repeats=repeats, stage=stage)
    return lambda: {
        "one": statistics.median(timed(partial(recommender.recommend, u, K)) for u in users),
        "all": timed(lambda: recommender.export(out, K)),
        "eval": timed(lambda: evaluate().metrics),
    }


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command(*arguments: str) -> tuple[float, str]:
    """The seconds and the output of a whole seqrec command."""
    began = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "seqrec_cli", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(f"seqrec {' '.join(arguments)} failed:\n{process.stderr[-3000:]}")
    return time.perf_counter() - began, process.stdout


def spread(values: list[float]) -> str:
    middle = statistics.median(values)
    form = ",.0f" if middle >= 100 else ".1f" if middle >= 10 else ".2f"
    return f"{middle:{form}} ({min(values):{form}} to {max(values):{form}})"


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(names: list[str]) -> None:
    print_row(names)
    print_row(["---"] * len(names))


def print_machine(dataset: Dataset, peer: dict[str, Any]) -> None:
    import torch

    from seqrec_cli.kernels import active

    print(
        f"\n{dataset.name}. {peer['versions']}, {peer['threads']} threads. seqrec with "
        f"{active()['cpu']} kernels, torch {torch.__version__}, {torch.get_num_threads()} threads."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    trains = commands.add_parser("training", aliases=["epochs"], help=training.__doc__)
    serves = commands.add_parser("serving", help=serving.__doc__)
    for each, part in ((trains, training), (serves, serving)):
        each.set_defaults(part=part)
        each.add_argument("--data", default="beauty", help="default: beauty")
    trains.add_argument("--seconds", type=float, default=4.0, help="to time each RecBole model for")
    trains.add_argument(
        "--whole", dest="seconds", action="store_const", const=math.inf, help="whole epochs"
    )
    trains.add_argument("--models", nargs="+", choices=LIKE_RECBOLE, default=[*LIKE_RECBOLE])
    trains.add_argument("--presets", nargs="*", default=["fast", "default"], help="of flsie")
    serves.add_argument("--run", help="default: the one that train finished last")
    serves.add_argument("--rounds", type=int, default=5, help="default: 5")
    options = parser.parse_args()
    try:
        options.part(Workspace().load_dataset(options.data), options)
    except SeqrecError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
