import pytest

from seqrec_cli.data.prepare import prepare
from seqrec_cli.errors import InputError

HEADER = "user_id,item_id,timestamp\n"
# A day's events tie, and `test` sorts before `train`, so joining the files would train on D.
FILES = {"train": "u,A,1\nu,B,2\nv,A,1\n", "valid": "u,C,2\n", "test": "u,D,2\nv,E,5\nw,F,5\n"}
TEST = [("u", "ABC", "D"), ("v", "A", "E")]


@pytest.mark.parametrize("pattern", ["{}.csv", "shop.{}.inter", "{}/part-0.csv", "shop_{}_1.csv"])
def test_a_folder_keeps_its_split(pattern, write, tmp_path, held_out):
    for part, rows in FILES.items():
        write(HEADER + rows, f"given/{pattern.format(part)}")
    dataset = prepare(tmp_path / "given")
    assert (held_out(dataset, "valid"), held_out(dataset)) == ([("u", "AB", "C")], TEST)
    assert len(dataset.training_events()) == 3
    assert dataset.split.details["test_skipped_no_history"] == 1
    assert prepare(tmp_path / "given", split="last").split.kind == "last"


def test_flags_give_the_split(seqrec, write, workspace, held_out):
    a, b, c = (write(HEADER + rows, f"{n}.csv") for n, rows in enumerate(FILES.values()))
    assert (
        "given: 3 train, 1 validation, 2 test"
        in seqrec("prepare", a, "--valid", b, "--test", c).out
    )
    assert held_out(workspace.load_dataset()) == TEST
    assert seqrec("train", "pop").code == 0
    assert "given split" in seqrec("eval").out
    assert "leave out --split" in seqrec("prepare", a, "--test", c, "--split", "last").err
    assert "training log itself" in seqrec("prepare", a, "--test", a).err


def test_with_no_validation_file_the_last_training_events_validate(prepared, write, held_out):
    dataset = prepared("s1 A B C\ns2 A B\n", test=write("t1 B C A\nt2 C B\n", "later.txt"))
    assert held_out(dataset, "valid") == [("s1", "AB", "C")]
    assert held_out(dataset) == [("t1", "B", "C"), ("t1", "BC", "A"), ("t2", "C", "B")]


def test_a_split_that_is_not_by_time_is_kept_and_times_ascend(prepared, write, held_out):
    dataset = prepared(HEADER + "u,A,5\nu,B,7\n", test=write(HEADER + "u,C,1\n", "b.csv"))
    assert held_out(dataset) == [("u", "AB", "C")]
    assert (dataset.times // 10**6).tolist() == [5, 7, 7]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (HEADER + "u,A,1\nu,B,2\n", HEADER + "u,A,1\nu,B,2\nu,C,3\n"),
        ("user,item\nu,A\nu,B\n", "user,item\nu,A\nu,B\nu,C\n"),
        ("user,item_id_list,item\nu,A,B\n", "user,item_id_list,item\nu,A B,C\n"),
        ("user,item_id_list,item\nv,A,B\n", "user,item_id_list,item\nu,A B,C\n"),
    ],
)
def test_history_in_a_test_file_is_no_target(train, test, prepared, write, held_out):
    assert held_out(prepared(train, test=write(test, "b.csv"))) == [("u", "AB", "C")]


def test_a_file_outside_the_split_is_refused(write):
    for name in ("train", "test", "all"):
        folder = write(HEADER + FILES["train"], f"given/{name}.csv").parent
    with pytest.raises(InputError, match=r"all\.csv is not"):
        prepare(folder)


def test_diginetica_has_the_papers_targets(shared_data):
    train, test = (shared_data / f"sessions/diginetica.{part}.txt.gz" for part in ("train", "test"))
    assert len(prepare([train, test]).split.test) == 60_858
