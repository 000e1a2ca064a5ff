"""An explanation in words. `--json` gives all of it; this shows the strongest parts."""

import math
from collections.abc import Mapping

from seqrec_cli.cli.output import print_table, say
from seqrec_cli.serving.explain import Attended, Explanation, Reason, Support
from seqrec_cli.serving.results import Scored

_MOST_SHOWN = 3
_SMALLEST_SHOWN = 0.005


def print_explanation(explanation: Explanation) -> None:
    result = explanation.recommendations
    if result.is_popular:
        for rank, each in enumerate(result, 1):
            say(f"{rank}. {_label(each)}: popular, with {round(math.expm1(each.score)):,} events")
        return
    if explanation.attention is None:
        say("This model reports no attention weights, and does not split its score by attribute.")
    else:
        say("Attention over the history, newest first:")
        names = (name.replace("_", " ").capitalize() for name in explanation.attention[0].weights)
        header = ["Back", "Item", *names, "Read from"]
        print_table(header, map(_attention_row, explanation.attention))
    for each, reason in zip(result, explanation.reasons, strict=True):
        say("")
        _print_reason(each, reason)


def _attention_row(event: Attended) -> list[object]:
    weights = ["-" if each is None else f"{each:.2f}" for each in event.weights.values()]
    return [event.steps_back, _label(event), *weights, _strongest(event.features, ".0%")]


def _print_reason(scored: Scored, reason: Reason) -> None:
    before = f"; rank {reason.first_stage_rank} before the re-ranker" if reason.ranker else ""
    say(f"{reason.rank}. {_label(scored)}: score {scored.score:.4f}{before}")
    term = f" + transitions {reason.transition_term:.2f}" if reason.transition_term else ""
    say(f"   First stage  model {reason.model_score:.2f}{term}")
    if reason.events:
        helped = [each for each in reason.events[:_MOST_SHOWN] if each.effect >= _SMALLEST_SHOWN]
        events = ", ".join(f"{_label(each)} {each.effect:+.2f}" for each in helped)
        say(f"   Past events  {events or 'none of the newest raises its score'}")
    if reason.features:
        say(f"   Attributes   {_strongest(reason.features, '+.2f')}")
    if reason.ranker:
        say(f"   Re-ranker    {_strongest(reason.ranker, '+.2f')}")


def _strongest(figures: Mapping[str, float], style: str) -> str:
    labels = sorted(figures, key=lambda label: -abs(figures[label]))[: _MOST_SHOWN + 1]
    return ", ".join(f"{label} {figures[label]:{style}}" for label in labels)


def _label(each: Scored | Attended | Support) -> str:
    return f"{each.name} ({each.item})" if each.name else each.item
