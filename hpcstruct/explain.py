"""Show which features decided the label that a chain model gives one word."""

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

from hpcstruct import command
from hpcstruct.core import notes
from hpcstruct.core.errors import bad_file

if TYPE_CHECKING:
    from hpcstruct.models.base import Model
    from hpcstruct.mpi.team import Team

_EXAMPLES = (
    "hpcstruct explain runs/chunker test.txt --sentence 12 --word 3",
    'echo "They book a table ." | hpcstruct explain runs/tagger - --word 2 --against NOUN',
)


def main(argv: list[str], team: "Team") -> int:
    arguments = command.parse_together(_parser(), argv, team)
    team.on_root(lambda: _show(_explain(arguments), arguments))
    return 0


def _parser() -> command.Parser:
    parser = command.Parser("explain", __doc__, _EXAMPLES)
    parser.add_model_and_input()
    add = parser.add_argument
    add("--sentence", type=command.at_least(1), default=1, metavar="N", help="from 1; default: 1")
    add("--word", type=command.at_least(1), metavar="N", help="from 1; default: the least sure")
    add("--against", metavar="LABEL", help="the rival label; default: the next best")
    add("--top", type=command.at_least(0), default=15, metavar="N", help="features to list")
    add("--json", action="store_true", help="print one JSON object, with every feature")
    return parser


def _explain(arguments: argparse.Namespace) -> dict[str, Any]:
    from hpcstruct.formats.text.sentences.corpus import words_of
    from hpcstruct.models import stored
    from hpcstruct.models.abilities import ExplainingModel, having

    loaded = stored.from_tree(stored.read_model_tree(arguments.model))
    model, weights = having(ExplainingModel, loaded.model, "explain"), loaded.weights
    data, example = _find_sentence(model, arguments)
    first, end = data.offsets[example : example + 2]
    examples = model.encode(data)
    marginals = model.label_probabilities(examples, example, weights)
    word = arguments.word - 1 if arguments.word else int(marginals.max(axis=1).argmin())
    if word >= end - first:
        cause = f"this sentence ends at word {end - first}"
        raise data.refusal(first, cause, "Give a lower --word")
    found = model.explain(examples, example, word, weights, arguments.against)
    if loaded.probability_warning:
        notes.warn(loaded.probability_warning)
    probabilities = dict(zip(model.label_names(), marginals[word].tolist(), strict=True))
    return {
        "words": words_of(data)[first:end],
        "word": word + 1,
        "probabilities": probabilities,
        **found,
    }


def _find_sentence(model: "Model", arguments: argparse.Namespace) -> tuple[Any, int]:
    from hpcstruct.formats.text.scanning.decoding import name_of

    before = 0
    for block in model.open_input(arguments.input, vars(arguments)).blocks():
        data = block.parse()
        if arguments.sentence <= before + len(data):
            return data, arguments.sentence - before - 1
        before += len(data)
    if not before:
        raise bad_file(name_of(arguments.input), "there are no sentences", "Give at least one")
    cause = f"there is no sentence {arguments.sentence:,} among its {before:,}"
    raise bad_file(name_of(arguments.input), cause, "Give a lower --sentence")


def _show(found: dict[str, Any], arguments: argparse.Namespace) -> None:
    if arguments.json:
        print(json.dumps(found))
        return
    words = found["words"] or [f"#{n + 1}" for n in range(len(found["labels"]))]
    place = found["word"] - 1
    chosen, rival = (
        f"{label} (p = {found['probabilities'][label]:.3f})"
        for label in (found["labels"][place], found["rival_labels"][place])
    )
    lines = [
        " ".join(f"{word}/{label}" for word, label in zip(words, found["labels"], strict=True)),
        f"Word {place + 1}, {words[place]}, is {chosen}, not {rival}, by {found['margin']:.3f}:",
    ]
    for reason in found["reasons"][: arguments.top]:
        sides = f"{reason['chosen']} against {reason['rival']}"
        at = words[reason["word"] - 1]
        lines.append(f"{reason['contribution']:+9.3f}  {reason['feature']:32} at {at}: {sides}")
    if rest := [reason["contribution"] for reason in found["reasons"][arguments.top :]]:
        lines.append(f"{sum(rest):+9.3f}  {len(rest)} more")
    print("\n".join(map(command.printable, lines)))


if __name__ == "__main__":
    sys.exit(command.run_alone(main))
