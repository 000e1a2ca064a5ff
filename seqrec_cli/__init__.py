"""Next-item recommendations from a log of who did what when. See docs/python.md.

Each name is imported on first use, so that the command line starts without PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seqrec_cli.data.dataset import Dataset
    from seqrec_cli.data.prepare import prepare
    from seqrec_cli.data.workspace import Workspace
    from seqrec_cli.errors import InputError, SeqrecError
    from seqrec_cli.evaluation.evaluate import evaluate
    from seqrec_cli.nn.histories import Histories
    from seqrec_cli.nn.layers import Table
    from seqrec_cli.nn.model import Model
    from seqrec_cli.nn.settings import Settings, setting
    from seqrec_cli.runs.run import Run
    from seqrec_cli.scoring.candidates import Candidates
    from seqrec_cli.scoring.part import CandidateSource, FeatureGroup
    from seqrec_cli.scoring.registry import register
    from seqrec_cli.serving.recommender import Recommender
    from seqrec_cli.serving.request import Request
    from seqrec_cli.serving.results import Recommendations
    from seqrec_cli.training.train import train
    from seqrec_cli.versions import __version__

__all__ = [
    "CandidateSource",
    "Candidates",
    "Dataset",
    "FeatureGroup",
    "Histories",
    "InputError",
    "Model",
    "Recommendations",
    "Recommender",
    "Request",
    "Run",
    "SeqrecError",
    "Settings",
    "Table",
    "Workspace",
    "__version__",
    "evaluate",
    "prepare",
    "register",
    "setting",
    "train",
]

_MODULES = {
    "CandidateSource": "scoring.part",
    "Candidates": "scoring.candidates",
    "Dataset": "data.dataset",
    "FeatureGroup": "scoring.part",
    "Histories": "nn.histories",
    "InputError": "errors",
    "Model": "nn.model",
    "Recommendations": "serving.results",
    "Recommender": "serving.recommender",
    "Request": "serving.request",
    "Run": "runs.run",
    "SeqrecError": "errors",
    "Settings": "nn.settings",
    "Table": "nn.layers",
    "Workspace": "data.workspace",
    "__version__": "versions",
    "evaluate": "evaluation.evaluate",
    "prepare": "data.prepare",
    "register": "scoring.registry",
    "setting": "nn.settings",
    "train": "training.train",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
