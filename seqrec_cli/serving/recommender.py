"""A run, loaded and ready to serve."""

import logging
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self, Unpack, get_args

import numpy as np
import torch
from torch import Tensor

from seqrec_cli.data.choices import Reading, Source
from seqrec_cli.data.storage import Array
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import InputError, unknown
from seqrec_cli.kernels.devices import choose_device
from seqrec_cli.nn.histories import UNKNOWN_USER, Histories
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring.loading import Stage, load_scorer
from seqrec_cli.scoring.scorer import Scorer
from seqrec_cli.serving import export, new_items
from seqrec_cli.serving.audience import Audience, visitor
from seqrec_cli.serving.catalogue import Catalogue
from seqrec_cli.serving.explain import Explanation, explain
from seqrec_cli.serving.ids import as_texts, some_of
from seqrec_cli.serving.results import Block, Recommendations
from seqrec_cli.serving.searches import ItemSearches

log = logging.getLogger(__name__)

Ids = Iterable[str]
# The most places, users x k, that one call of the scorer fills.
_PLACES_PER_BLOCK = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    """Nothing in it changes after `load`, so threads may share it.

    `among`, `with_events` and `with_new_items` return another recommender, and leave this one.
    """

    run: Run
    scorer: Scorer
    catalogue: Catalogue
    audience: Audience
    searches: ItemSearches
    allowed: Tensor | None = None

    @classmethod
    def load(
        cls,
        run: Run | str | None = None,
        gpu: int | None = None,
        repeats: str | None = None,
        stage: Stage = "ranker",
        workspace: Workspace | None = None,
    ) -> Self:
        """Load a run, by default the one that `train` finished last."""
        device = choose_device(gpu)
        if stage not in get_args(Stage):
            raise unknown("stage", stage, get_args(Stage))
        if not isinstance(run, Run):
            run = Run.open(run, workspace)
        scorer = load_scorer(run, device, repeats, stage)
        if not run.record.finished:
            log.warning(
                f"The run {run.name} is unfinished: this is its best model so far, of epoch "
                f"{run.record.best_epoch}. To finish it, repeat its train command with --resume."
            )
        dataset = run.dataset
        searches = ItemSearches(scorer.index, dataset)
        return cls(run, scorer, Catalogue.of(dataset), Audience.of(dataset, device), searches)

    def __repr__(self) -> str:
        return f"<Recommender of the run {self.run.name}>"

    @property
    def device(self) -> torch.device:
        return self.scorer.index.items.device

    def recommend(
        self, user: str | None = None, k: int = 10, *, history: Ids | None = None
    ) -> Recommendations:
        """The best k items for a user, or for a visitor with this history, oldest first."""
        histories, skipped = self._history_of(user, history)
        user = None if user is None else str(user)
        (result,) = self.catalogue.lists_of(self._block([user], histories, k))
        return replace(result, skipped=skipped) if skipped else result

    def explain(
        self, user: str | None = None, k: int = 10, *, history: Ids | None = None
    ) -> Explanation:
        """The list of `recommend`, with what carried each item."""
        history = None if history is None else as_texts(history)
        result = self.recommend(user, k, history=history)
        histories, _ = self._history_of(user, history)
        return explain(result, histories, self.scorer, self.catalogue, self.allowed)

    def recommend_all(self, k: int = 10) -> Iterator[Recommendations]:
        """A list for every user."""
        return chain.from_iterable(map(self.catalogue.lists_of, self.blocks(k)))

    def blocks(self, k: int = 10) -> Iterator[Block]:
        """`recommend_all` as arrays of item numbers, which index `item_ids`."""
        k = self._checked(k)
        self._check_serves_everyone()
        return self._blocks(k)

    def export(self, path: str | Path, k: int = 10) -> tuple[int, int]:
        """Write every user's list as .csv, .parquet or .jsonl. Returns the users and rows."""
        return export.write(Path(path), self.blocks(k), self.catalogue)

    def similar(self, item: str, k: int = 10) -> Recommendations:
        """The k items whose vectors have the highest cosine with this item's."""
        number = self.catalogue.ids.find(str(item))
        if number is None:
            raise InputError(
                f"Unknown item {item!r} in the dataset {self.run.dataset.name}. Ids are text, "
                f"exactly as in the log, such as {self.catalogue.ids[0]!r}."
            )
        if not self.scorer.model.is_trained:
            raise InputError(
                f"{self.run.record.model} learns no item vectors, so it knows no similar items. "
                "Train a model that does: seqrec train flsie."
            )
        scores, items = self.searches.similar(number, self._checked(k), self.allowed)
        return next(
            self.catalogue.lists_of(Block([None], scores.cpu().numpy(), items.cpu().numpy()))
        )

    def among(
        self,
        *,
        only: Ids | None = None,
        exclude: Ids = (),
        where: Mapping[str, str | Iterable[str]] | None = None,
    ) -> Self:
        """Recommend only items that pass every filter, those already set included.

        `where` maps an attribute to a value, or to several of which an item needs one.
        """
        mask = np.full(len(self.catalogue), only is None)
        if only is not None:
            mask[self._listed(only, "to keep")] = True
        mask[self._listed(exclude, "to exclude")] = False
        if where:
            mask &= self.catalogue.having(where)
        allowed = torch.as_tensor(mask, device=self.device)
        return replace(self, allowed=allowed if self.allowed is None else allowed & self.allowed)

    def with_events(self, events: Source, **reading: Unpack[Reading]) -> Self:
        """With a log of what known and new users did since; it is read as `prepare` reads one."""
        with _needing_readers("events"):
            from seqrec_cli.data.updates import read_like
            from seqrec_cli.serving.events import merged

        dataset = self.run.dataset
        news = read_like(dataset, events, **reading)
        return replace(self, audience=merged(self.audience, news, dataset, self.catalogue))

    def with_new_items(self, items: Source, **reading: Unpack[Reading]) -> Self:
        """With the new items of an attribute table. Add them before their events, and filters."""
        with _needing_readers("new items"):
            from seqrec_cli.data.updates import read_new_items

        new_items.check_takes_new_items(self.run, self.scorer)
        if self.allowed is not None:
            raise InputError("A filter covers the items that it saw: call `among` after this.")
        table = read_new_items(items, self.catalogue.fields, **reading)
        catalogue = new_items.longer_catalogue(self.catalogue, table.ids, table.names, table.fields)
        if len(catalogue) == len(self.catalogue):
            return self
        scorer = new_items.longer_scorer(self.run, self.scorer, catalogue)
        searches = ItemSearches(scorer.index, self.run.dataset)
        return replace(self, scorer=scorer, catalogue=catalogue, searches=searches)

    @property
    def item_ids(self) -> list[str]:
        return self.catalogue.ids.tolist()

    def item_vectors(self) -> Array:
        """A float32 row for each of `item_ids`. Times a query vector, it is the model's score."""
        return self.scorer.index.items.to("cpu", copy=True).numpy()

    def query_vector(self, user: str | None = None, *, history: Ids | None = None) -> Array:
        """The vector to search an outside index of `item_vectors` with, by inner product."""
        histories, _ = self._history_of(user, history)
        if histories is None:
            raise InputError("A history with no known item has no vector. Serve popular items.")
        return self._queries(histories)[0]

    def query_vectors(self) -> Iterator[tuple[list[str], Array]]:
        """Blocks of user ids with their query vectors, for every user who has a history."""
        self._check_serves_everyone()
        return ((users, self._queries(histories)) for users, histories in self.audience.blocks())

    @torch.no_grad()
    def _queries(self, histories: Histories) -> Array:
        return self.scorer.queries(histories).cpu().numpy()

    def _blocks(self, k: int) -> Iterator[Block]:
        size = max(_PLACES_PER_BLOCK // k, 1)
        for users, histories in self.audience.blocks():
            for start in range(0, len(users), size):
                rows = slice(start, start + size)
                yield self._block(users[rows], histories.take(rows), k)
        if self.audience.idle:
            yield self._block(sorted(self.audience.idle), None, k)

    def _block(self, users: Sequence[str | None], histories: Histories | None, k: int) -> Block:
        k = self._checked(k)
        if histories is None:
            popular = self.searches.popular(k, self.allowed)
            scores, items = (each.expand(len(users), -1) for each in popular)
        else:
            scores, items = self.scorer.top(histories, k, self.allowed)
        return Block(users, scores.cpu().numpy(), items.cpu().numpy(), histories is None)

    def _history_of(
        self, user: str | None, history: Ids | None
    ) -> tuple[Histories | None, tuple[str, ...]]:
        """The one history to score, or None if it is empty; and the unknown items left out."""
        if (user is None) == (history is None):
            raise InputError("Give either a user or a history.")
        if history is not None:
            self._check_serves_visitors("a visitor's history")
            items, skipped = self.catalogue.ids.known(history)
            return visitor(items, self.device) if len(items) else None, skipped
        user = str(user)
        histories = self.audience.find(user)
        if histories is None and user not in self.audience.idle:
            dataset = self.run.dataset
            raise InputError(
                f"Unknown user {user!r} in the dataset {dataset.name}. Ids are text, exactly as "
                f"in the log, such as {dataset.user_ids[0]!r}. For someone new, give their items "
                "with --history or --events."
            )
        if self.scorer.model.needs_user_id and (
            histories is None or histories.users[0] == UNKNOWN_USER
        ):
            self._check_serves_visitors(f"the new user {user!r}")
        return histories, ()

    def _check_serves_everyone(self) -> None:
        if self.scorer.model.needs_user_id and (newcomers := self.audience.newcomers()):
            self._check_serves_visitors(f"the new users {some_of(newcomers, 3)}")

    def _check_serves_visitors(self, whom: str) -> None:
        if self.scorer.model.needs_user_id:
            raise InputError(
                f"The run {self.run.name} learned a vector for each user, so it cannot serve "
                f"{whom}. flsie with its default settings needs none: seqrec train flsie."
            )

    def _checked(self, k: int) -> int:
        if operator.index(k) < 1:
            raise InputError(f"k must be at least 1, and is {k}.")
        return min(k, len(self.catalogue))

    def _listed(self, item_ids: Ids, purpose: str) -> Array:
        items, strangers = self.catalogue.ids.known(item_ids)
        if strangers:
            log.warning(f"Skipped unknown items among those {purpose}: {some_of(strangers)}.")
        return items


@contextmanager
def _needing_readers(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"Reading {what} needs the package {error.name}. Install it.") from error
