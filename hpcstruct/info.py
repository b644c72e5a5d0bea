"""Show a model's settings, labels, size, dev scores and strongest features."""

import argparse
import heapq
import json
import sys
import textwrap
from typing import TYPE_CHECKING, Any

from hpcstruct import command

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team

_EXAMPLES = ("hpcstruct info runs/chunker", "hpcstruct info runs/chunker/model.h5 --top 100 --json")


def main(argv: list[str], team: "Team") -> int:
    parser = command.Parser("info", __doc__, _EXAMPLES)
    add = parser.add_argument
    add("model", metavar="MODEL", help="model.h5, or the folder that holds it")
    add("--top", type=command.at_least(0), default=20, metavar="N", help="features to list")
    add("--json", action="store_true", help="print one JSON object")
    arguments = command.parse_together(parser, argv, team)
    team.on_root(lambda: _show(_facts(arguments.model, arguments.top), arguments))
    return 0


def _facts(path: str, top: int) -> dict[str, Any]:
    import numpy as np

    from hpcstruct.models import stored
    from hpcstruct.workflows.settings import training_settings

    tree = stored.read_model_tree(path, may_be_own=True)
    weights = tree["weights"]
    facts = {
        "model": tree["model"],
        "bytes": stored.model_file(path).stat().st_size,
        "weights": len(weights),
        "nonzero_weights": int(np.count_nonzero(weights)),
        **tree["training"],
        "settings": training_settings(tree),
        "dev_is_training": bool(tree["training"]["settings"].get("dev_is_training")),
    }
    if tree["model"].startswith(stored.OWN_PREFIX):
        return {**facts, "description": "a program's own structure", "labels": [], "features": []}
    model = stored.from_tree(tree).model
    strongest = heapq.nlargest(top, model.named_weights(weights), key=lambda each: abs(each[2]))
    features = [{"feature": name, "labels": on, "weight": value} for name, on, value in strongest]
    labels = model.label_names()
    return {**facts, "description": model.describe(), "labels": labels, "features": features}


def _assignments(settings: dict[str, Any]) -> str:
    shown = (key for key, value in settings.items() if value not in (None, ""))
    return " ".join(f"{key}={settings[key]}" for key in shown if type(settings[key]) is not dict)


def _show(facts: dict[str, Any], arguments: argparse.Namespace) -> None:
    if arguments.json:
        print(json.dumps(facts))
        return
    settings = facts["settings"]
    scores = ", ".join(f"{name} {score:.2f}" for name, score in facts["dev"].items())
    counts = f"{facts['nonzero_weights']:,} of {facts['weights']:,} weights are not zero"
    rows = {
        "model": f"{facts['model']}: {facts['description']}",
        "size": f"{facts['bytes'] / 1e6:,.2f} MB; {counts}",
        "trained": f"by hpcstruct {facts['release']}; epoch {facts['epoch']} was kept"
        if facts["release"]
        else "elsewhere; this is CRFsuite's format",
        "dev": scores or "not scored",
        "labels": " ".join(facts["labels"]),
        "settings": _assignments(settings),
    }
    rows |= {key: _assignments(table) for key, table in settings.items() if type(table) is dict}
    if facts["dev_is_training"]:
        rows["dev"] += " (training scores, since the dev data was trained on)"
    if facts.get("temperature"):
        rows["dev"] += f"; probabilities use the temperature {facts['temperature']:.3g}"
    for name, text in rows.items():
        lines = textwrap.wrap(command.printable(text or "none"), 90, break_on_hyphens=False)
        print(f"{name:11}" + f"\n{'':11}".join(lines))
    if arguments.top:
        print("\nstrongest features" if facts["features"] else "\nIts weights have no names.")
    for each in facts["features"]:
        line = f"{each['weight']:+9.3f}  {' > '.join(each['labels']):20} {each['feature']}"
        print(command.printable(line))


if __name__ == "__main__":
    sys.exit(command.run_alone(main))
