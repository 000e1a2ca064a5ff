import json
import resource
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from seqrec_cli.data import storage
from seqrec_cli.data.dataset import Dataset, Texts
from seqrec_cli.errors import InputError, SeqrecError
from tests.logs import dataset_of, walks


@pytest.fixture
def folder(tmp_path):
    storage.save(tmp_path / "kept", {"note": "first"}, {"numbers": np.arange(1000)})
    return tmp_path / "kept"


def test_a_dataset_comes_back_whole(tmp_path):
    dataset = dataset_of(walks(20), timed=True, attributes=True)
    dataset.save(tmp_path)
    loaded = Dataset.load(tmp_path)
    del vars(loaded)["fingerprint"]
    assert loaded.fingerprint == dataset.fingerprint
    assert loaded.item_fields[1].values.tolist() == ["0", "1"]
    assert dataset_of(walks(20, seed=1)).fingerprint != dataset_of(walks(20)).fingerprint


def test_ids_are_found_as_text():
    ids = Texts.of(sorted(["0", "7", "007", "NA", "1e3", "a,b", "é", ""]))
    assert [ids[ids.find(text)] for text in ids.tolist()] == ids.tolist()
    assert ids.find("07") is None
    assert ids.find("ü") is None


def test_a_failed_save_leaves_the_earlier_content(folder):
    with pytest.raises(ValueError, match="pickle"):
        storage.save(folder, {"note": "second"}, {"good": np.ones(3), "bad": np.array([None])})
    manifest, arrays = storage.load(folder)
    assert manifest["note"] == "first"
    assert arrays["numbers"].sum() == 499_500
    assert len(list(folder.iterdir())) == 2


@contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


# The array's file has 16,128 bytes, and the manifest over 20,000.
@pytest.mark.parametrize(
    ("limit", "note"),
    [(0, ""), (100, ""), (8192, ""), (16_127, ""), (20_000, "x" * 20_000)],
    ids=["nothing", "header", "middle", "last byte", "manifest"],
)
def test_a_short_write_is_an_error_that_leaves_the_earlier_content(folder, limit, note):
    with pytest.raises(OSError, match="too large"), file_size_limit(limit):
        storage.save(folder, {"note": note}, {"numbers": np.ones(2000)})
    manifest, arrays = storage.load(folder)
    assert (manifest["note"], len(arrays["numbers"])) == ("first", 1000)
    assert len(list(folder.iterdir())) == 2


def test_a_short_write_leaves_the_pointer(workspace):
    workspace.save_dataset(dataset_of(walks(20)))
    with pytest.raises(OSError, match="too large"), file_size_limit(2):
        workspace.mark_latest("dataset", "another")
    assert workspace.latest("dataset") == "log"
    assert not list(workspace.root.glob(".*"))


def test_no_changed_bit_of_a_manifest_changes_what_is_read(folder):
    path = folder / "manifest.json"
    content, expected = path.read_bytes(), storage.read_manifest(folder)
    for place in range(len(content)):
        for bits in (1, 2, 3, 32, 128):  # 3 turns format 2 into format 1
            changed = bytearray(content)
            changed[place] ^= bits
            path.write_bytes(changed)
            with suppress(InputError):
                assert storage.read_manifest(folder) == expected


def test_a_manifest_of_format_1_needs_no_checksum(folder):
    manifest = storage.read_manifest(folder) | {"format": 1}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert storage.load(folder)[0] == manifest


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\x00", b"a\x00b", b"../up", b"deleted", None])
@pytest.mark.parametrize(("kind", "command"), [("run", ["eval"]), ("dataset", ["train", "pop"])])
def test_a_damaged_pointer_is_named_and_list_still_works(seqrec, workspace, kind, command, content):
    workspace.save_dataset(dataset_of(walks(20)))
    pointer = workspace.root / f"latest-{kind}"
    pointer.unlink(missing_ok=True)
    pointer.mkdir() if content is None else pointer.write_bytes(content)
    outcome = seqrec(*command)
    assert outcome.code == 2 and f"latest-{kind} is damaged" in outcome.err
    assert seqrec("list", "--json").json["datasets"][0]["dataset"] == "log"
    assert seqrec("list", "flsie").code == 0


def test_open_arrays_outlive_a_replacement(folder):
    _, before = storage.load(folder)
    storage.save(folder, {}, {"numbers": np.zeros(2)})
    assert before["numbers"][-1] == 999
    assert len(storage.load(folder)[1]["numbers"]) == 2


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-8]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x01"),
    ],
)
@pytest.mark.parametrize("pattern", ["*/numbers.npy", "manifest.json"])
def test_damage_is_named(folder, pattern, harm):
    harm(next(folder.glob(pattern)))
    with pytest.raises(InputError, match="is damaged"):
        storage.load(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / "manifest.json").write_text(json.dumps({"format": storage.FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade seqrec"):
        storage.load(folder)


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "", "x" * 101])
def test_a_name_cannot_leave_the_workspace(workspace, name):
    with pytest.raises(InputError, match="cannot name a dataset"):
        workspace.folder("dataset", name)


def test_one_writer_at_a_time(workspace):
    with workspace.writing("run", "a"), pytest.raises(SeqrecError, match="Another command"):
        workspace.writing("run", "a", wait=False).__enter__()
    assert [workspace.reserve_number("a") for _ in range(3)] == [1, 2, 3]


def test_a_runs_folder_that_points_nowhere_is_an_error(workspace):
    workspace.root.mkdir()
    (workspace.root / "runs").symlink_to(workspace.root / "unmounted")
    with pytest.raises(FileExistsError):
        workspace.reserve_number("a")
