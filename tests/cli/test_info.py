import math

import torch

from seqrec_cli import kernels
from seqrec_cli.kernels import backend


def test_it_names_versions_and_the_kernels_in_use(seqrec, monkeypatch):
    facts = seqrec("info", "--json").json
    assert facts["versions"]["torch"] == torch.__version__ and facts["kernels"] == kernels.active()
    monkeypatch.setenv("SEQREC_KERNELS", "reference")
    assert seqrec("info", "--json").json["kernels"] == {"cpu": None, "cuda": None}
    assert "PyTorch references" in seqrec("info").out


def test_the_check_passes(seqrec):
    checks = seqrec("info", "--check", "--json").json["checks"]
    assert {"augru", "topn", "rank"} <= {each["kernel"] for each in checks if each["passed"]}


def test_a_failed_check_fails_the_command(seqrec, monkeypatch):
    failure = kernels.CheckResult("topn", False, math.nan)
    monkeypatch.setattr(kernels, "self_check", lambda device: [failure])
    for form in ([], ["--json"]):
        outcome = seqrec("info", "--check", *form)
        assert outcome.code == 1 and "topn on cpu" in outcome.err and "topn" in outcome.out


def test_it_says_why_the_kernels_did_not_load(seqrec, monkeypatch):
    def refuse(name):
        raise ImportError("libstdc++.so.6: version `GLIBCXX_3.4.32' not found")

    monkeypatch.setattr(backend, "import_module", refuse)
    monkeypatch.setattr(backend, "_load_failures", {})
    for cached in ("_load", "_cpu_module", "instruction_sets"):
        monkeypatch.setattr(backend, cached, getattr(backend, cached).__wrapped__)
    monkeypatch.delenv("SEQREC_KERNELS", raising=False)
    assert "GLIBCXX_3.4.32" in seqrec("info").out
    assert seqrec("info", "--json").json["kernels"]["cpu"] is None
