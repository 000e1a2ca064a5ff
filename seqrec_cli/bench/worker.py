"""Train a job in a subprocess, to measure its peak memory and to survive its crash.

The request is one argument, in JSON. The worker answers with a line of JSON per event.
"""

import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

import torch

from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import SeqrecError
from seqrec_cli.failures import stopping_like_ctrl_c, system_errors
from seqrec_cli.kernels.devices import choose_device
from seqrec_cli.nn.model import Values
from seqrec_cli.training.jobs import Job, execute
from seqrec_cli.training.memory import keep_freed_memory
from seqrec_cli.training.trainer import Observer
from seqrec_cli.training.world import World

log = logging.getLogger(__name__)

_MARK = "seqrec:"
_SECONDS_TO_STOP = 5


def train_apart(
    job: Job, changes: Values, workspace: Workspace, gpu: int | None, observer: Observer
) -> str:
    """The name of the finished run. The job's dataset must be in the workspace."""
    request = {
        "workspace": str(workspace.root),
        "dataset": job.dataset.name,
        "fingerprint": job.dataset.fingerprint,
        "gpu": gpu,
        "threads": torch.get_num_threads(),
        "job": {
            "model": job.model.name,
            "preset": job.preset,
            "changes": {name: getattr(job.settings, name) for name in changes},
            "seed": job.seed,
            "repeats": job.repeats,
        },
    }
    outcome: dict[str, Any] = {}
    last_line = ""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, json.dumps(request)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    ) as process:
        try:
            for line in process.stdout or ():
                if not line.startswith(_MARK):
                    last_line = line.strip() or last_line
                    continue
                match json.loads(line.removeprefix(_MARK)):
                    case {"level": level, "note": note}:
                        log.log(level, note)
                    case {"done": done, "total": total}:
                        observer.on_step(done, total)
                    case {"epoch": figures}:
                        observer.on_epoch(figures)
                    case event:
                        outcome = event
        except BaseException:
            process.terminate()  # lets it remove a half-written checkpoint
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_SECONDS_TO_STOP)
            process.kill()
            raise
    if "run" in outcome:
        return str(outcome["run"])
    raise SeqrecError(outcome.get("error") or _describe_crash(process.returncode, last_line))


def _describe_crash(code: int, last_line: str) -> str:
    if code == -signal.SIGKILL:
        return (
            "Its process was killed, as happens when memory runs out. "
            "Run the command again to go on, or lower batch_size with --set."
        )
    cause = signal.strsignal(-code) if code < 0 else last_line
    return f"Its process crashed ({cause}). Train it with `seqrec train` to see more."


def _send(**event: object) -> None:
    # This fails once the parent has gone, which ends the worker too.
    print(_MARK + json.dumps(event), flush=True)


class _Relay(logging.Handler, Observer):
    def emit(self, record: logging.LogRecord) -> None:
        _send(level=record.levelno, note=record.getMessage())

    def on_step(self, done: int, total: int) -> None:
        if done == total or done % max(total // 200, 1) == 0:
            _send(done=done, total=total)

    def on_epoch(self, figures: Values) -> None:
        _send(epoch=figures)


def _train(request: dict[str, Any]) -> str:
    library_log, relay = logging.getLogger("seqrec_cli"), _Relay()
    library_log.addHandler(relay)
    library_log.setLevel(logging.INFO)
    torch.set_num_threads(request["threads"])
    keep_freed_memory()
    workspace = Workspace(request["workspace"])
    dataset = workspace.load_dataset(request["dataset"])
    if dataset.fingerprint != request["fingerprint"]:
        raise SeqrecError(
            f"The dataset {dataset.name} was prepared again during the bench. "
            "Run the command again."
        )
    world = World(choose_device(request["gpu"]))
    job = Job.of(dataset=dataset, **request["job"])
    return execute(job, workspace, world, reuse=True, observer=relay).name


def main(request: str) -> None:
    try:
        with stopping_like_ctrl_c(), system_errors():
            _send(run=_train(json.loads(request)))
    except SeqrecError as error:
        _send(error=str(error))


if __name__ == "__main__":
    main(sys.argv[1])
