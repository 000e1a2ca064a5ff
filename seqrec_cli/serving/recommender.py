"""A run, loaded and ready to serve."""

import logging
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self, Unpack, get_args

import torch

from seqrec_cli.data.choices import Reading, Source
from seqrec_cli.data.storage import Array
from seqrec_cli.data.workspace import Workspace
from seqrec_cli.errors import InputError, unknown
from seqrec_cli.kernels.devices import choose_device
from seqrec_cli.nn.histories import UNKNOWN_USER, Histories
from seqrec_cli.runs.run import Run
from seqrec_cli.scoring.loading import Stage, load_scorer, repeat_policy
from seqrec_cli.scoring.requests import Constraints, Requests
from seqrec_cli.scoring.scorer import Scorer
from seqrec_cli.serving import export, new_items
from seqrec_cli.serving.audience import Audience, visitor
from seqrec_cli.serving.catalogue import Catalogue
from seqrec_cli.serving.explain import Explanation, explain
from seqrec_cli.serving.filters import Filters
from seqrec_cli.serving.ids import as_text, some_of
from seqrec_cli.serving.request import Id, Ids, Limits, Request, Where
from seqrec_cli.serving.results import Block, Recommendations
from seqrec_cli.serving.searches import ItemSearches

log = logging.getLogger(__name__)


class _Resolved(NamedTuple):
    """A request in the catalogue's numbers."""

    user: str | None
    history: Histories | None  # None if it holds no known item
    skipped: tuple[str, ...]  # its unknown items
    k: int
    constraints: Constraints


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    """Nothing in it changes after `load`, so threads may share it.

    `among`, `with_events` and `with_new_items` return another recommender, and leave this one.
    """

    run: Run
    stage: Stage
    scorer: Scorer
    filters: Filters
    audience: Audience
    searches: ItemSearches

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
        dataset, scorer = run.dataset, load_scorer(run, device, stage)
        if not run.record.finished:
            log.warning(
                f"The run {run.name} is unfinished: this is its best checkpoint so far, of epoch "
                f"{run.record.best_epoch}. To finish it, repeat its train command with --resume."
            )
        policy = repeat_policy(dataset, repeats, run.record.repeats)
        filters = Filters(dataset, Catalogue.of(dataset), device, policy)
        audience = Audience.of(dataset, device)
        return cls(run, stage, scorer, filters, audience, ItemSearches(scorer, dataset))

    def __repr__(self) -> str:
        return f"<Recommender of the run {self.run.name}>"

    @property
    def device(self) -> torch.device:
        return self.filters.device

    @property
    def catalogue(self) -> Catalogue:
        return self.filters.catalogue

    def recommend(
        self,
        user: Id | None = None,
        k: int = 10,
        *,
        history: Ids | None = None,
        **limits: Unpack[Limits],
    ) -> Recommendations:
        """The best k items for a user, or for a visitor with this history, oldest first."""
        return self.answer([Request(user, history, k, **limits)])[0]

    def answer(self, requests: Iterable[Request]) -> list[Recommendations]:
        """A list per request. They are scored together, and each has its own constraints."""
        return self._answer([self._resolve(request) for request in requests])

    def explain(
        self,
        user: Id | None = None,
        k: int = 10,
        *,
        history: Ids | None = None,
        **limits: Unpack[Limits],
    ) -> Explanation:
        """The list of `recommend`, with what carried each item."""
        request = self._resolve(Request(user, history, k, **limits))
        (result,) = self._answer([request])
        if request.history is None:
            return Explanation(result, [], None)
        requests = Requests(request.history, [request.constraints])
        return explain(result, requests, self.scorer, self.catalogue)

    def recommend_all(self, k: int = 10, **limits: Unpack[Limits]) -> Iterator[Recommendations]:
        """A list for every user."""
        return chain.from_iterable(map(self.catalogue.lists_of, self.blocks(k, **limits)))

    def blocks(self, k: int = 10, **limits: Unpack[Limits]) -> Iterator[Block]:
        """`recommend_all` as arrays of item numbers, which index `item_ids`."""
        k, constraints = self._checked(k), self.filters.constraints(Request(**limits))
        self._check_serves_everyone()
        groups = [
            self._blocks(users, Requests(histories, [constraints]), k)
            for users, histories in self.audience.everyone()
        ]
        idle = sorted(self.audience.idle)
        return chain(*groups, [self._popular(idle, k, constraints)] if idle else [])

    def export(self, path: str | Path, k: int = 10, **limits: Unpack[Limits]) -> tuple[int, int]:
        """Write every user's list as .csv, .parquet or .jsonl. Returns the users and rows."""
        return export.write(Path(path), self.blocks(k, **limits), self.catalogue)

    def similar(self, item: Id, k: int = 10, **limits: Unpack[Limits]) -> Recommendations:
        """The k items whose embeddings have the highest cosine with this item's."""
        number = self.catalogue.ids.find(as_text(item))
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
        constraints = self.filters.constraints(Request(**limits))
        found = self.searches.similar(number, self._checked(k), constraints)
        return next(self.catalogue.lists_of(Block.of([None], *found)))

    def among(
        self, *, only: Ids | None = None, exclude: Ids = (), where: Where | None = None
    ) -> Self:
        """Recommend only items that pass every filter, those already set included."""
        request = Request(only=only, exclude=exclude, where=where)
        return replace(self, filters=self.filters.narrowed(request))

    def with_events(self, events: Source, **reading: Unpack[Reading]) -> Self:
        """With a log of what known and new users did since; it is read as `prepare` reads one."""
        with _needing_readers("events"):
            from seqrec_cli.data.updates import read_like
            from seqrec_cli.serving.events import merged

        dataset = self.run.dataset
        fresh = read_like(dataset, events, **reading)
        return replace(self, audience=merged(self.audience, fresh, dataset, self.catalogue))

    def with_new_items(self, items: Source, **reading: Unpack[Reading]) -> Self:
        """With the new items of an attribute table. Add them before their events, and filters."""
        with _needing_readers("new items"):
            from seqrec_cli.data.updates import read_new_items

        new_items.check_takes_new_items(self.run, self.scorer)
        if self.filters.allowed is not None:
            raise InputError("A filter covers the items that it saw: call `among` after this.")
        table = read_new_items(items, self.catalogue.fields, **reading)
        catalogue = new_items.longer_catalogue(self.catalogue, table.ids, table.names, table.fields)
        if len(catalogue) == len(self.catalogue):
            return self
        longer = new_items.longer_dataset(self.run.dataset, catalogue)
        scorer = load_scorer(self.run, self.device, self.stage, longer)
        return replace(
            self,
            scorer=scorer,
            filters=replace(self.filters, catalogue=catalogue),
            searches=ItemSearches(scorer, self.run.dataset),
        )

    @property
    def item_ids(self) -> list[str]:
        return self.catalogue.ids.tolist()

    def item_vectors(self) -> Array:
        """A float32 row for each of `item_ids`. Times a query vector, it is the model's score."""
        return self.scorer.index.items.to("cpu", copy=True).numpy()

    def query_vector(self, user: Id | None = None, *, history: Ids | None = None) -> Array:
        """The vector to search an outside index of `item_vectors` with, by inner product."""
        histories = self._resolve(Request(user, history)).history
        if histories is None:
            raise InputError("A history with no known item has no vector. Serve popular items.")
        return self._queries(histories)[0]

    def query_vectors(self) -> Iterator[tuple[list[str], Array]]:
        """Blocks of user ids with their query vectors, for every user who has a history."""
        self._check_serves_everyone()
        return (
            (users[block], self._queries(histories.take(block)))
            for users, histories in self.audience.everyone()
            for block in Requests(histories, ()).blocks(len(self.catalogue))
        )

    @torch.no_grad()
    def _queries(self, histories: Histories) -> Array:
        return self.scorer.model.queries(histories).cpu().numpy()

    def _answer(self, requests: Sequence[_Resolved]) -> list[Recommendations]:
        # Histories with and without times take different re-rankers, so they form separate batches.
        batches: dict[tuple[str, ...], list[int]] = {}
        results = {}
        for place, request in enumerate(requests):
            if request.history is None:
                block = self._popular([request.user], request.k, request.constraints)
                results[place] = next(self.catalogue.lists_of(block))
            else:
                batches.setdefault(tuple(request.history.log.columns), []).append(place)
        for places in batches.values():
            users, histories, _, ks, constraints = zip(
                *(requests[at] for at in places), strict=True
            )
            blocks = self._blocks(
                users, Requests(Histories.joined(histories), constraints), max(ks)
            )
            lists = chain.from_iterable(map(self.catalogue.lists_of, blocks))
            results |= zip(places, lists, strict=True)
        return [results[place].cut(each.k, each.skipped) for place, each in enumerate(requests)]

    def _blocks(self, users: Sequence[str | None], requests: Requests, k: int) -> Iterator[Block]:
        for block in requests.blocks(len(self.catalogue), k):
            yield Block.of(users[block], *self.scorer.top(requests.take(block), k))

    def _popular(self, users: Sequence[str | None], k: int, constraints: Constraints) -> Block:
        scores, items = (a.expand(len(users), -1) for a in self.searches.popular(k, constraints))
        return Block.of(users, scores, items, is_popular=True)

    def _resolve(self, request: Request) -> _Resolved:
        limits = self._checked(request.k), self.filters.constraints(request)
        if (request.user is None) == (request.history is None):
            raise InputError("Give either a user or a history.")
        if request.history is not None:
            self._check_serves_visitors("a visitor's history")
            items, skipped = self.catalogue.ids.known(request.history)
            history = visitor(items, self.device) if len(items) else None
            return _Resolved(None, history, skipped, *limits)
        user = as_text(request.user)
        user, history = self.audience.find(user) or (user, None)
        if history is None and user not in self.audience.idle:
            raise InputError(
                f"Unknown user {user!r} in the dataset {self.run.dataset.name}. Ids are text, "
                f"exactly as in the log{self.audience.example()}. For someone new, give their "
                "items with --history or --events."
            )
        if self.scorer.model.needs_user_id and (
            history is None or history.users[0] == UNKNOWN_USER
        ):
            self._check_serves_visitors(f"the new user {user!r}")
        return _Resolved(user, history, (), *limits)

    def _check_serves_everyone(self) -> None:
        if self.scorer.model.needs_user_id and (newcomers := self.audience.newcomers()):
            self._check_serves_visitors(f"the new users {some_of(newcomers, 3)}")

    def _check_serves_visitors(self, whom: str) -> None:
        if self.scorer.model.needs_user_id:
            raise InputError(
                f"The run {self.run.name} learned an embedding for each user, so it cannot serve "
                f"{whom}. flsie with its default settings needs none: seqrec train flsie."
            )

    def _checked(self, k: int) -> int:
        if operator.index(k) < 1:
            raise InputError(f"k must be at least 1, and is {k}.")
        return min(int(k), len(self.catalogue))


@contextmanager
def _needing_readers(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"Reading {what} needs the package {error.name}. Install it.") from error
