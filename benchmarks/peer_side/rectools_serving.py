"""Time RecTools' SASRec at serving, a round per line of input.

It runs in RecTools' environment, in the folder of log/log.inter.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import pandas as pd
import rectools
import torch
from pytorch_lightning import Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.metrics import MRR, NDCG, HitRate, calc_metrics
from rectools.models import SASRecModel


def one_step_trainer() -> Trainer:
    """Serving takes as long with any weights."""
    return Trainer(
        max_steps=1,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def median_seconds(calls: list[Callable[[], object]]) -> float:
    seconds = []
    for call in calls:
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def bare_call(model: SASRecModel, user: int, own: Dataset, request: dict[str, Any]) -> Callable:
    """The network and a top-k alone, without what `recommend` redoes on every call.

    That is mapping the catalogue's ids, gathering its embeddings, a data loader and data frames.
    """
    network, preparator = model.torch_model.eval(), model.data_preparator
    (batch,) = preparator.get_dataloader_recommend(preparator.transform_dataset_u2i(own, [user]), 1)
    seen = torch.as_tensor(
        preparator.item_id_map.convert_to_internal(own.item_id_map.external_ids, strict=False)
    )
    items = item_embeddings(network)

    @torch.inference_mode()
    def call() -> object:
        scores = items @ network.encode_sessions(batch, items)[0, -1]
        if request["exclude"]:
            scores[seen] = -torch.inf
        return scores.topk(request["k"])

    return call


@cache
def item_embeddings(network: Any) -> torch.Tensor:
    return network.item_model.get_all_embeddings().detach()


def main(request: dict[str, Any]) -> None:
    names = [Columns.User, Columns.Item, Columns.Datetime]
    log = pd.read_csv("log/log.inter", sep="\t", header=0, names=names)
    log[Columns.Weight] = 1
    is_test = ~log[Columns.User].duplicated(keep="last")
    known = log[~is_test]
    dataset = Dataset.construct(known)
    users = dataset.user_id_map.external_ids
    model = SASRecModel(
        n_factors=64,
        n_blocks=2,
        n_heads=2,
        session_max_len=request["window"],
        get_trainer_func=one_step_trainer,
        recommend_torch_device="cpu",
    ).fit(dataset)
    k, filter_viewed = request["k"], request["exclude"]

    # `recommend` filters all the interactions that it is given, so each user gets only their own.
    singles, bare = [], []
    for user in request["singles"]:
        own = Dataset.construct(known[known[Columns.User] == user])
        singles.append(partial(model.recommend, [user], own, k, filter_viewed))
        bare.append(bare_call(model, user, own, request))

    for _ in sys.stdin:
        result: dict[str, Any] = {"one": median_seconds(singles), "bare": median_seconds(bare)}
        began = time.perf_counter()
        lists = model.recommend(users, dataset, k, filter_viewed)
        recommended = time.perf_counter()
        lists.to_csv("rectools.csv", index=False)
        written = time.perf_counter()
        calc_metrics({"hr": HitRate(k), "ndcg": NDCG(k), "mrr": MRR(k)}, lists, log[is_test])
        result |= {
            "eval": time.perf_counter() - written + recommended - began,
            "all": written - began,
            "versions": f"RecTools {rectools.__version__}, torch {torch.__version__}",
            "threads": torch.get_num_threads(),
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
