"""Time RecBole's training steps, for a model per line of input.

It runs in RecBole's environment, in the folder of log/log.inter.
"""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import recbole
import torch
from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.utils import create_samplers, get_dataloader
from recbole.trainer import Trainer
from recbole.utils import get_model, init_seed

PAIRWISE = ("FPMC", "BPR")


class TimedSteps:
    """The loader's batches for as long as the time allows, after a few that warm up."""

    def __init__(self, loader: Any, request: dict[str, Any]) -> None:
        self.loader, self.request = loader, request
        self.steps, self.seconds = 0, 0.0

    def __iter__(self) -> Iterator[Any]:
        warm_up, fewest, limit = (self.request[name] for name in ("warm_up", "fewest", "seconds"))
        began = time.perf_counter()
        for done, batch in enumerate(self.loader, 1):
            yield batch
            if done == warm_up:
                began = time.perf_counter()
            self.steps, self.seconds = done - warm_up, time.perf_counter() - began
            if self.steps >= fewest and self.seconds >= limit:
                return


def configure(model: str, request: dict[str, Any]) -> Config:
    options = {
        "data_path": ".",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": "full"},
        "MAX_ITEM_LIST_LENGTH": request["window"],
        "train_batch_size": request["batch_size"],
        "use_gpu": False,
        "log_wandb": False,
    }
    if model not in PAIRWISE:
        options["train_neg_sample_args"] = None
    return Config(model, "log", config_dict=options)


def main(request: dict[str, Any]) -> None:
    built = {}
    for line in sys.stdin:
        request |= json.loads(line)
        name = request["model"]
        config = configure(name, request)
        init_seed(0, False)
        # Building the windows is slow, and the sequential models have the same ones.
        if (kind := config["MODEL_TYPE"]) not in built:
            whole = create_dataset(config)
            built[kind] = (whole, whole.build())
        whole, parts = built[kind]
        sampler = create_samplers(config, whole, parts)[0]
        loader = get_dataloader(config, "train")(config, parts[0], sampler, shuffle=True)
        model = get_model(name)(config, parts[0])
        timed = TimedSteps(loader, request)
        Trainer(config, model)._train_epoch(timed, 0)
        result = {
            "steps": timed.steps,
            "all_steps": len(loader),
            "seconds": timed.seconds / timed.steps * len(loader),
            "versions": f"RecBole {recbole.__version__}, torch {torch.__version__}",
            "threads": torch.get_num_threads(),
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv.pop()))
