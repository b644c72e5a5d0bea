"""Labelling a file as a stream, with its blocks dealt to the ranks and written in order."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hpcstruct.core.types import Array
from hpcstruct.formats.base import Block
from hpcstruct.formats.output import text_writer
from hpcstruct.formats.text.corpus import words_of
from hpcstruct.models.base import Model
from hpcstruct.models.sequences import fixed_labels
from hpcstruct.mpi.team import Team
from hpcstruct.prediction import confidence
from hpcstruct.prediction.examples import predict_examples


@dataclass(frozen=True)
class Request:
    """With `n_best` or `marginals` the output is JSON lines, not the input's format."""

    input: str
    output: str | None
    format: str | None = None
    encoding: str | None = None
    keep_labels: bool = False
    n_best: int | None = None
    marginals: bool = False


def label_file(model: Model, weights: Array, request: Request, team: Team) -> None:
    as_json = request.n_best is not None or request.marginals

    def open_files() -> Any:
        confidence.check_request(model, request.n_best, request.marginals)
        if request.keep_labels:
            fixed_labels.tagger_of(model)
        source = model.open_input(request.input, vars(request))
        writer = text_writer if as_json else source.writer
        return source.blocks(), cleanup.enter_context(writer(request.output))

    def label(block: Block) -> Any:
        data = block.parse()
        examples = model.encode(data)
        if request.keep_labels:
            fixed = fixed_labels.labels_in(model, data)
            examples = fixed_labels.confined(model, data, examples, weights, fixed)
        if not as_json:
            return model.render(data, predict_examples(model, examples, weights, Team()))
        wanted = request.n_best or 1, request.marginals
        lines, words = [], words_of(data)
        for number, found in enumerate(confidence.analyse(model, data, examples, weights, *wanted)):
            own = {"words": words[slice(*data.offsets[number : number + 2])]} if words else {}
            lines.append(json.dumps(own | found, ensure_ascii=False) + "\n")
        return "".join(lines)

    with contextlib.ExitStack() as cleanup:
        blocks, write = team.on_root(open_files) or (iter(()), print)
        _map_blocks(blocks, label, write, team)
        team.on_root(cleanup.close)


def _map_blocks(
    blocks: Iterator[Block],
    work: Callable[[Block], Any],
    write: Callable[[Any], object],
    team: Team,
) -> None:
    """Rank 0 deals out `blocks`, one per rank and round, and writes the results in order."""

    def read_round() -> list[Block | None]:
        taken: list[Block | None] = list(itertools.islice(blocks, team.size))
        return taken + [None] * (team.size - len(taken))

    def run_round() -> bool:
        block = team.scatter(team.on_root(read_round) or [])
        if team.broadcast(block is None):
            return False
        results = team.gather(team.together(lambda: [] if block is None else [work(block)]))
        team.on_root(lambda: [write(result) for result in itertools.chain(*results)])
        return True

    while run_round():
        pass
