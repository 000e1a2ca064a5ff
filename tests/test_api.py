import re
import runpy
import shlex
from pathlib import Path

import pytest

import seqrec_cli
from seqrec_cli import models
from seqrec_cli.scoring import registry

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """What an example writes or registers must not reach other tests."""
    monkeypatch.chdir(tmp_path)
    for name in models.model_names():
        models.model_class(name)
    monkeypatch.setattr(models, "_registered", dict(models._registered))
    monkeypatch.setattr(registry, "_registered", registry.all_parts())


def run_examples(page):
    """An example that imports seqrec must stand alone. The others continue the one before."""
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if "import seqrec_cli as seqrec" in example:
            names = {"__name__": __name__}
        exec(example, names)


def test_the_manuals_examples_run():
    run_examples("docs/python.md")
    assert Path("lists.parquet").is_file()
    assert seqrec_cli.Run.open("fading-demo-1").record.finished
    assert {"margin", "accessories"} <= seqrec_cli.Run.open().record.parts


def test_the_first_releases_examples_run():
    run_examples("tests/stored/examples-0.1.0.md")
    assert Path("lists.parquet").is_file()
    assert seqrec_cli.Run.open().record.model == "fading"


def test_the_shop_guide_runs(seqrec):
    runpy.run_path(str(ROOT / "docs/sample_export.py"))
    page = (ROOT / "docs/shop-guide.md").read_text()
    for command in re.findall(r"^\$ seqrec (.*)", page, re.MULTILINE):
        quickly = ["--epochs", 1] if command.startswith("train flsie") else []
        outcome = seqrec(*shlex.split(command), *quickly)
        assert outcome.code == 0, (command, outcome.err)
    run_examples("docs/shop-guide.md")


def test_every_public_name_loads():
    for name in set(seqrec_cli.__all__) - {"__version__"}:
        assert getattr(seqrec_cli, name).__name__ == name
    with pytest.raises(AttributeError):
        _ = seqrec_cli.recommend


def test_the_manuals_links_lead_to_pages_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, path, anchor)
