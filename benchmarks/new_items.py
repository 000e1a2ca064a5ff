"""How well are items recommended that training never saw?

    python benchmarks/new_items.py --data beauty

A random tenth of a prepared dataset's items is withheld, with all their events. FLSIE trains on
the rest, and the items come back as an attribute table. The targets are the last events of the
users whose last item was withheld.
"""

import argparse
import tempfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from seqrec_cli import Dataset, Recommender, Run, Workspace, train
from seqrec_cli.data.assemble import Attributes, Histories, assemble
from seqrec_cli.data.dataset import Field, Texts
from seqrec_cli.data.ragged import offsets_of, owners_of, ranges
from seqrec_cli.data.storage import Array
from seqrec_cli.evaluation.evaluate import HeldOut
from seqrec_cli.evaluation.metrics import summarise
from seqrec_cli.scoring.requests import Requests
from seqrec_cli.scoring.scorer import MISS
from seqrec_cli.serving.request import Request

K = 10
WITHHELD_SHARE = 0.1


def without(dataset: Dataset, is_withheld: Array) -> Dataset:
    is_kept = ~is_withheld[dataset.items]
    users = np.array(dataset.user_ids.tolist())[owners_of(np.diff(dataset.offsets))[is_kept]]
    items = np.array(dataset.item_ids.tolist())[dataset.items[is_kept]]
    times = None if dataset.times is None else dataset.times[is_kept]
    histories = Histories.of(users.tolist(), items.tolist(), times)
    rows = np.unique(dataset.items[is_kept])
    fields = tuple(rows_of(field, rows) for field in dataset.item_fields)
    return assemble(f"{dataset.name}-withheld", histories, Attributes(None, fields))


def rows_of(field: Field, rows: Array) -> Field:
    """These items' part of a field. A value that none of them has becomes unknown."""
    starts, ends = field.offsets[rows], field.offsets[rows + 1]
    codes, values = field.codes[ranges(starts, ends)], field.values
    if field.bin_edges is None:
        used, codes = np.unique(codes, return_inverse=True)
        values = Texts.of(values[code] for code in used)
    offsets = offsets_of(ends - starts)
    return replace(field, values=values, offsets=offsets, codes=codes.astype(np.int32))


def attribute_table(dataset: Dataset, items: Array) -> pa.Table:
    columns = {"item_id": [dataset.item_ids[item] for item in items]}
    for field in dataset.item_fields:
        values = field.values.tolist()
        if field.bin_edges:  # a number inside each bin
            values = [str(edge) for edge in (field.bin_edges[0] - 1, *field.bin_edges)]
        codes = (field.codes[field.offsets[item] : field.offsets[item + 1]] for item in items)
        columns[field.name] = ["|".join(values[code] for code in each) for each in codes]
    return pa.table(columns)


def ranks_in_lists(recommender: Recommender, targets: dict[str, str]) -> Array:
    users = recommender.run.dataset.user_ids
    rows = torch.tensor([users.find(user) for user in targets])
    histories = recommender.audience.stored.histories.take(rows)
    requests = Requests(histories, [recommender.filters.constraints(Request())])
    scores, items = recommender.scorer.top(requests, K + 1)
    wanted = recommender.catalogue.ids.numbers(list(targets.values()))
    is_target = (items == torch.from_numpy(wanted)[:, None]) & (items >= 0)
    own = scores.masked_fill(~is_target, -torch.inf).amax(1, keepdim=True)
    return torch.where(is_target.any(1), (scores >= own).sum(1), MISS).numpy()


def ranks_by_figure(figures: dict[str, float], targets: dict[str, str]) -> Array:
    """One order for everyone, with ties broken at random."""
    shuffled = np.random.default_rng(0).permutation(list(figures)).tolist()
    order = sorted(shuffled, key=figures.__getitem__, reverse=True)
    rank_of = {item: rank for rank, item in enumerate(order, 1)}
    return np.array([rank_of.get(item, MISS) for item in targets.values()])


def attribute_popularity(recommender: Recommender) -> dict[str, float]:
    """Per new item: the mean over its values of the mean events of the items with that value."""
    dataset, catalogue = recommender.run.dataset, recommender.catalogue
    totals, lengths = np.zeros((2, len(catalogue)))
    for trained, field in zip(dataset.item_fields, catalogue.fields, strict=True):
        counts = dataset.training_counts[owners_of(np.diff(trained.offsets))]
        size = len(field.values)
        means = np.bincount(trained.codes, counts, size)
        means /= np.bincount(trained.codes, minlength=size).clip(1)
        totals += np.bincount(owners_of(np.diff(field.offsets)), means[field.codes], len(catalogue))
        lengths += np.diff(field.offsets)
    figures = (totals / lengths.clip(1))[dataset.item_count :]
    return dict(zip(catalogue.ids.added, figures, strict=True))


def show(label: str, ranks: Array) -> None:
    figures = summarise(ranks, [K])
    print(f"  {label:<52} HR@{K} {figures[f'hr@{K}']:.4f}  NDCG@{K} {figures[f'ndcg@{K}']:.4f}")


def measure(dataset: Dataset, is_withheld: Array, run: Run) -> None:
    withheld = np.flatnonzero(is_withheld)
    table = attribute_table(dataset, withheld)
    last_items = dataset.items[dataset.offsets[1:] - 1]
    targets = {
        dataset.user_ids[user]: dataset.item_ids[last_items[user]]
        for user in np.flatnonzero(is_withheld[last_items])
        if run.dataset.user_ids.find(dataset.user_ids[user]) is not None
    }
    before = Recommender.load(run)
    full = before.with_new_items(table)
    stages = {"model alone": Recommender.load(run, stage="model").with_new_items(table)}
    stages["with the re-ranker"] = full
    counts = {dataset.item_ids[item]: dataset.training_counts[item] for item in withheld}

    print(f"{len(targets):,} new targets, ranked among the {len(withheld):,} new items:")
    show("popularity: no events, so at random", ranks_by_figure(dict.fromkeys(counts, 0), targets))
    show("popularity of their attributes", ranks_by_figure(attribute_popularity(full), targets))
    show("popularity, were their withheld events known", ranks_by_figure(counts, targets))
    for label, each in stages.items():
        show(f"flsie, {label}", ranks_in_lists(each.among(only=full.catalogue.ids.added), targets))

    print(f"The same targets, ranked among all {len(full.catalogue):,} items:")
    trained_counts = dict(zip(before.item_ids, run.dataset.training_counts, strict=True))
    show("popularity", ranks_by_figure(trained_counts | dict.fromkeys(counts, 0), targets))
    for label, each in stages.items():
        show(f"flsie, {label}", ranks_in_lists(each, targets))

    test = run.dataset.split.test
    held_out = HeldOut.of(
        test,
        run.dataset,
        before.audience.stored.histories.log,
        before.filters.constraints(Request()),
    )
    print(f"{len(test):,} test targets among the trained items:")
    show("flsie, without the new items", held_out.ranks(before.scorer, K))
    show("flsie, with them", held_out.ranks(full.scorer, K))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", help="a prepared dataset with item attributes")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    dataset = Workspace().load_dataset(arguments.data)
    is_withheld = np.random.default_rng(arguments.seed).random(dataset.item_count) < WITHHELD_SHARE
    with tempfile.TemporaryDirectory() as scratch:
        rest = without(dataset, is_withheld)
        run = train("flsie", rest, seed=arguments.seed, workspace=Workspace(scratch))
        measure(dataset, is_withheld, run)


if __name__ == "__main__":
    main()
