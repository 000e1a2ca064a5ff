"""Runs that are trained once, in a workspace that these tests share and only read."""

from dataclasses import replace

import pytest

from seqrec_cli import Recommender, Workspace, prepare, train
from seqrec_cli.data.dataset import Texts
from tests.logs import dataset_of, quick_run, walks

ODD_ITEMS = {
    "0": "=SUM(A1:A9)",
    "7": "+44 phone",
    "007": '12" [bold]pizza[/bold], hot',
    "NA": "",
    "1e3": "two\nlines",
    "a,b": "@café \x1b[31m",
    "-5": "-10% off",
    "=cmd()": "plain",
}


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("serving"))


@pytest.fixture
def served(home, monkeypatch, seqrec):
    """`seqrec recommend RUN ...` in the shared workspace."""
    monkeypatch.setenv("SEQREC_HOME", str(home.root))
    return lambda recommender, *arguments: seqrec("recommend", recommender.run.name, *arguments)


@pytest.fixture(scope="session")
def shop(home):
    """The demo: times, names, attributes, transitions and a ranker."""
    settings = {"ranker": "on", "width": 32, "batch_size": 192, "negatives": 64, "candidates": 40}
    return Recommender.load(quick_run(prepare("demo", workspace=home), settings, workspace=home))


@pytest.fixture(scope="session", params=["exclude", "allow"])
def walker(home, request):
    """Walks with no times, and a ranker."""
    dataset = dataset_of(walks(), attributes=True, name="walks", repeats=request.param)
    return Recommender.load(quick_run(dataset, {"ranker": "on"}, workspace=home))


@pytest.fixture(scope="session")
def personal(home):
    """A model with a vector per user."""
    dataset = dataset_of(walks(users=30), attributes=True, name="few")
    return Recommender.load(train("bpr", dataset, settings={"epochs": 1}, workspace=home))


@pytest.fixture(scope="session")
def odd(home):
    """Popularity, over ids and names that are easy to mangle. The first items are commonest."""
    ids = list(ODD_ITEMS)
    histories = {f"u{length}": [*ids[:length], "0", "0"] for length in range(1, len(ids) + 1)}
    histories |= {"07": ["7"], 'x,"y': ["0"]}
    dataset = dataset_of(histories, name="odd", repeats="exclude")
    names = Texts.of(ODD_ITEMS[item] for item in dataset.item_ids.tolist())
    return Recommender.load(train("pop", replace(dataset, item_names=names), workspace=home))


@pytest.fixture
def write(tmp_path):
    def written(text, name="input.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return written
