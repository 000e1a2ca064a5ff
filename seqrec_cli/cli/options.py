"""Options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Data = Annotated[
    str | None, Option("--data", metavar="NAME", help="Dataset. Default: the one prepared last.")
]
Run = Annotated[
    str | None, Argument(metavar="RUN", help="Default: the run that train finished last.")
]
Gpu = Annotated[
    int | None, Option("--gpu", metavar="N", min=0, help="Run on this GPU. Default: the CPU.")
]
Epochs = Annotated[
    int | None,
    Option("--epochs", metavar="N", min=1, help="Most epochs to train. Default: from the data."),
]
Seed = Annotated[int, Option("--seed", metavar="N", min=0, max=2**32 - 1, help="Random seed.")]
Preset = Annotated[
    str | None,
    Option("--preset", metavar="P", help="A named group of settings, such as paper or fast."),
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change one setting; may be repeated. `seqrec list MODEL` shows them.",
    ),
]
Stage = Annotated[
    Literal["model", "transitions", "ranker"],
    Option(
        "--stage",
        help="Score up to this stage: the model alone, with its transition term, or in full.",
    ),
]
Repeats = Annotated[
    Literal["auto", "allow", "exclude"] | None,
    Option(
        "--repeats",
        help="Whether items that a user already has may be recommended. "
        "auto allows them where at least 1% of ordinary users' training events are repeats.",
    ),
]
