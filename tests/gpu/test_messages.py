"""`--gpu` never does something else in silence."""

from types import SimpleNamespace

import pytest
import torch

from seqrec_cli.errors import SeqrecError
from seqrec_cli.kernels import backend
from seqrec_cli.kernels.devices import choose_device, short_of_memory
from seqrec_cli.training import trainer
from tests.logs import QUICK, dataset_of, walks

COMMANDS = [
    ["train", "flsie"],
    ["eval"],
    ["recommend", "--user", "1"],
    ["bench", "--compare", "pop"],
    ["bench", "--kernels"],
]


@pytest.fixture
def prepared(workspace):
    workspace.save_dataset(dataset_of(walks(users=30)))


@pytest.fixture
def machine(monkeypatch):
    def describe(has_cuda=True, gpus=1, native=None):
        monkeypatch.delenv("SEQREC_KERNELS", raising=False)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: has_cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
        load = backend._load
        monkeypatch.setattr(
            backend, "_load", lambda name: native if name == "_cuda" else load(name)
        )

    return describe


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
@pytest.mark.parametrize(
    ("has_cuda", "gpus", "cause"),
    [(False, 0, "CUDA build of PyTorch"), (True, 0, "nvidia-smi"), (True, 2, "the last is 1")],
)
def test_a_gpu_that_is_not_there_stops_the_command(
    seqrec, workspace, prepared, machine, command, has_cuda, gpus, cause
):
    machine(has_cuda, gpus)
    outcome = seqrec(*command, "--gpu", 2)
    assert outcome.code == 2
    assert cause in outcome.err
    assert "leave out --gpu" in outcome.err
    assert not workspace.names("run")


@pytest.mark.parametrize(
    ("native", "cause"),
    [(None, "not built"), (SimpleNamespace(obstacle=lambda: "old driver"), "old driver")],
)
def test_kernels_that_cannot_run_give_way_to_the_references(machine, notes, native, cause):
    machine(native=native)
    assert choose_device(0) == torch.device("cuda", 0)
    assert all(words in notes.text for words in (cause, "references run on the GPU", "nvcc"))
    assert backend.active()["cuda"] is None


def test_kernels_that_can_run_need_no_note(machine, notes):
    machine(native=SimpleNamespace(obstacle=lambda: "", version="13.0"))
    choose_device(0)
    assert not notes.text
    assert backend.active()["cuda"] == "13.0"


def cut_short_capture():
    try:
        raise torch.OutOfMemoryError("CUDA out of memory")
    finally:
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")


def fail(message):
    raise RuntimeError(message)


@pytest.mark.parametrize(
    "failure",
    [
        cut_short_capture,
        lambda: fail("CUDA error: out of memory"),
        lambda: fail("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_each_way_of_running_out_of_memory_is_named(failure):
    with pytest.raises(SeqrecError, match="ran out of memory"), short_of_memory():
        failure()


def test_other_failures_are_not_blamed_on_memory():
    with pytest.raises(RuntimeError, match="illegal"), short_of_memory():
        fail("CUDA error: an illegal memory access was encountered")


def test_running_out_of_memory_keeps_the_best_model(seqrec, prepared, monkeypatch):
    train_epoch = trainer._train_epoch

    def short_in_second_epoch(step, batches, seed, epoch, *rest):
        if epoch == 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return train_epoch(step, batches, seed, epoch, *rest)

    monkeypatch.setattr(trainer, "_train_epoch", short_in_second_epoch)
    outcome = seqrec("train", "flsie", *(f"--set={key}={value}" for key, value in QUICK.items()))
    assert outcome.code == 1
    assert f"--set batch_size={QUICK['batch_size'] // 2}" in outcome.err
    assert "keeps its best model, of epoch 1" in outcome.err
    assert seqrec("eval", "flsie-log-1", "--json").json["metrics"]["hr@20"] > 0
