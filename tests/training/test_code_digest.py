"""A run is reused only by the code that made it."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import seqrec_cli
from seqrec_cli import Run, models, train
from seqrec_cli.bench import plan
from seqrec_cli.bench.measure import measure
from seqrec_cli.training.code_digest import code_digest
from tests.logs import QUICK, dataset_of, walks

FILES = {
    "mine.py": """
from shop.base import Base
from shop.numbers import SCALE

class Mine(Base):
    def encode(self, histories):
        import lazy
        return 1 * SCALE * lazy.SHIFT
""",
    "lazy.py": "SHIFT = 1",
    "shop/__init__.py": "",
    "shop/numbers.py": "SCALE = 1",
    "shop/base.py": "from . import layers\nclass Base:\n    depth = 1",
    "shop/layers.py": "def layer(): return 1",
    "shop/unrelated.py": "A = 1",
}
NOTEBOOK = """
import functools, logging, numpy, torch
from seqrec_cli import Model, Table

log = logging.getLogger("notebook")
CONFIG = {"scale": 1.0, "names": {"a", "b"}}
ACTIVATION = torch.tanh
START = numpy.ones(3) * 1.0

@functools.cache
def factor():
    return CONFIG["scale"] * 1.0

def make(offset):
    class Last(Model):
        name = "last"
        gain = 1.0

        def __init__(self, dataset, settings, spread=1.0):
            super().__init__(dataset, settings)
            log.debug("made")
            self.items = Table(dataset.item_ids, settings.width, spread)

        def encode(self, histories):
            window = histories.recent(1)
            return window.mean(self.items(histories.items(window))) * factor() + offset

        def item_vectors(self, items, as_of=None):
            return ACTIVATION(self.items(items)) * self.gain * float(START[0]) * 1.0

    return Last

Last = make(1.0)
"""


def defined(source):
    exec(source, names := {})
    return names["Last"]


@pytest.mark.parametrize("edited", [name for name, text in FILES.items() if text])
def test_each_file_that_a_model_is_made_from_counts(tmp_path, monkeypatch, edited):
    (tmp_path / "shop").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def imported():
        for name in [name for name in sys.modules if name.split(".")[0] in ("mine", "shop")]:
            del sys.modules[name]
        return importlib.import_module("mine").Mine

    before = code_digest([imported()])
    assert code_digest([imported()]) == before
    (tmp_path / edited).write_text(FILES[edited].replace("1", "2"))
    assert (code_digest([imported()]) == before) == ("unrelated" in edited)


def test_each_part_of_a_class_with_no_file_counts():
    parts = NOTEBOOK.split("1.0")
    edits = ["1.0".join(parts[:n]) + "2.0" + "1.0".join(parts[n:]) for n in range(1, len(parts))]
    edits.append(NOTEBOOK.replace("tanh", "relu"))
    digests = [code_digest([defined(each)]) for each in (NOTEBOOK, NOTEBOOK, *edits)]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 1 + len(edits) == 9


def test_bench_and_resume_train_again_after_an_edit(workspace, monkeypatch):
    monkeypatch.setattr("seqrec_cli.bench.measure.BUILT_IN", ())  # spares starting a worker
    dataset = dataset_of(walks(30))
    settings = QUICK | {"epochs": 1, "ranker": "off"}
    for source, count in ((NOTEBOOK, 1), (NOTEBOOK, 1), (NOTEBOOK.replace("1.0", "0.5"), 2)):
        monkeypatch.setitem(models._registered, "last", defined(source))
        assert not measure(plan.compare(dataset, ["last"], changes=settings)).failures
        assert train("last", dataset, settings=settings, resume=True).name == f"last-log-{count}"
        assert len(workspace.names("run")) == 1 + count


def test_a_built_in_model_follows_its_own_file_and_the_shared_code(tmp_path):
    package = tmp_path / "seqrec_cli"
    shutil.copytree(
        Path(seqrec_cli.__file__).parent, package, ignore=shutil.ignore_patterns("*.so")
    )
    program = """
from seqrec_cli.models import model_class
from seqrec_cli.training import code_digest as module
for name in ("cli/app.py", "models/caser.py", "models/narm.py", "training/losses.py"):
    with open(f"seqrec_cli/{name}", "a") as file:
        file.write("#")
    module._shared_digest.cache_clear()
    print(module.code_digest([model_class("narm")]))
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    digests = [code_digest([models.model_class("narm")]), *output.split()]
    assert [digests.index(each) for each in digests] == [0, 0, 0, 3, 4]


def test_a_run_that_the_first_release_left_unfinished_can_be_resumed(workspace):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "format-1.zip", workspace.root)
    run = train("flsie", settings={"width": 4, "epochs": 2}, resume=True)
    assert (run.name, run.record.resumed_from_epoch) == ("flsie-log-3", 1)
    assert Run.open().record.finished
