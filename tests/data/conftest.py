import logging

import pytest

from seqrec_cli.data.prepare import prepare


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def notes(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("seqrec_cli"), "propagate", True)
    caplog.set_level(logging.INFO, "seqrec_cli")
    return caplog


@pytest.fixture
def held_out():
    """Each target as (user id, the item ids of its history, its item id)."""

    def held_out(dataset, part="test"):
        targets, ids = getattr(dataset.split, part), dataset.item_ids
        return [
            (
                dataset.user_ids[user],
                "".join(ids.take(dataset.items[dataset.offsets[user] : end])),
                ids[dataset.items[event]],
            )
            for user, end, event in zip(*vars(targets).values(), strict=True)
        ]

    return held_out


@pytest.fixture
def prepared(write):
    """The dataset of a log that is given as its content."""
    return lambda content, file="log.csv", **choices: prepare(write(content, file), **choices)


@pytest.fixture
def histories():
    """{user id: item ids, oldest first}"""

    def histories(dataset):
        ids, offsets = dataset.item_ids.tolist(), dataset.offsets
        return {
            user: [ids[item] for item in dataset.items[offsets[row] : offsets[row + 1]]]
            for row, user in enumerate(dataset.user_ids.tolist())
        }

    return histories


@pytest.fixture
def dropped():
    return lambda dataset: {each["reason"]: each["rows"] for each in dataset.summary["dropped"]}


@pytest.fixture
def values():
    """A field's values, row by row."""

    def values(field):
        spans = zip(field.offsets[:-1], field.offsets[1:], strict=True)
        return [[field.values[code] for code in field.codes[start:end]] for start, end in spans]

    return values
