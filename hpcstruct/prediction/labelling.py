"""Labelling a file as a stream, with its blocks dealt to the ranks and written in order."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hpcstruct.core.errors import InputError
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.base import Block, Source
from hpcstruct.formats.dense import DenseSource
from hpcstruct.formats.grids.arrays import split_part
from hpcstruct.formats.output import check_output, text_writer
from hpcstruct.formats.text.reading import RAW_TEXT, TextSource
from hpcstruct.formats.text.sentences.corpus import words_of
from hpcstruct.formats.text.unlabelled import RawSource
from hpcstruct.models.abilities import FixedLabelModel, RawTextModel, having
from hpcstruct.models.base import Model
from hpcstruct.models.stored import StoredModel
from hpcstruct.mpi.team import Team
from hpcstruct.prediction import confidence
from hpcstruct.prediction.examples import predict_examples
from hpcstruct.prediction.spans import chunker_of, sentence_texts, spans_of


@dataclass(frozen=True)
class Request:
    """With `n_best`, `marginals` or `spans` the output is JSON lines, not the input's format."""

    input: str
    output: str | None
    format: str | None = None
    encoding: str | None = None
    keep_labels: bool = False
    n_best: int | None = None
    marginals: bool = False
    offsets: bool = False
    spans: bool = False
    usual_format: str | None = None
    """The --format of the model's training. `usual_encoding` is its --encoding."""
    usual_encoding: str | None = None


def usual_reading(training: Tree) -> dict[str, Any]:
    """The fields of a `Request` that say how a model's training data was read."""
    return {f"usual_{key}": training.get("settings", {}).get(key) for key in ("format", "encoding")}


def read_as_trained(model: Model, training: Tree, path: str) -> Any:
    """A whole file. Of the formats, only `columns` has to be named for a file that is in it."""
    usual = usual_reading(training)
    format = usual["usual_format"] if usual["usual_format"] == "columns" else None
    return model.read(path, {"format": format, "encoding": usual["usual_encoding"]})


def open_as_trained(model: Model, request: Request) -> Source:
    encoding = request.encoding or request.usual_encoding
    return model.open_input(request.input, vars(request) | {"encoding": encoding})


def label_file(loaded: StoredModel, request: Request, team: Team) -> None:
    model, weights = loaded.model, loaded.weights
    if request.format == RAW_TEXT or request.offsets:
        asker = "--offsets" if request.offsets else f"--format {RAW_TEXT}"
        team.together(lambda: having(RawTextModel, model, asker))
    analyses = team.together(lambda: _analyses(model, weights, request))
    chunker = team.together(lambda: chunker_of(model, "--spans") if request.spans else None)
    keeper = None
    if request.keep_labels:
        keeper = team.together(lambda: having(FixedLabelModel, model, "--keep-labels"))

    def open_files() -> Any:
        source = open_as_trained(model, request)
        writer = text_writer if analyses or chunker else source.writer
        if not os.path.isdir(request.input):
            # Only an output that is the whole input, with predictions, may take its place.
            is_copy = writer != text_writer and isinstance(source, TextSource | DenseSource)
            is_in_place = is_copy and request.output not in (None, "-")
            check_output(request.output, [] if is_in_place else [split_part(request.input)[0]])
        if isinstance(source, RawSource):
            reader = having(RawTextModel, model, "Raw text")
            blocks = reader.raw_blocks(source.chunks, not source.is_stream, weights)
        elif request.offsets:
            raise InputError(f"--offsets are places in raw text. Add --format {RAW_TEXT}.")
        else:
            blocks = source.blocks()
        return blocks, cleanup.enter_context(writer(request.output))

    def label(block: Any) -> Any:
        if isinstance(model, RawTextModel) and not hasattr(block, "parse"):
            return model.raw_as_conllu(block, weights, request.offsets)
        data = loaded.with_tags(block.parse())
        examples = model.encode(data)
        if keeper is not None:
            examples = keeper.with_fixed_labels(data, examples, weights, None)
        if not analyses and chunker is None:
            return model.render(data, predict_examples(model, examples, weights, Team()))
        lines, words = [], words_of(data)
        texts = sentence_texts(data) if chunker and words else [""] * len(data)
        for number, text in enumerate(texts):
            own = words[slice(*data.offsets[number : number + 2])]
            found: Tree = {"words": own} if own else {}
            found |= {key: analyse(examples, number) for key, analyse in analyses.items()}
            if chunker is not None:
                found |= {"text": text} if own else {}
                found["spans"] = spans_of(chunker, examples, number, weights, own, text)
            lines.append(json.dumps(found, ensure_ascii=False) + "\n")
        return "".join(lines)

    with contextlib.ExitStack() as cleanup:
        blocks, write = team.on_root(open_files) or (iter(()), print)
        _map_blocks(blocks, label, write, team)
        team.on_root(cleanup.close)


def _analyses(model: Model, weights: Array, request: Request) -> dict[str, confidence.Analysis]:
    """What each JSON line holds beside the words; nothing if the output is not JSON."""
    if request.n_best is None and not request.marginals:
        return {}
    extra = {"marginals": confidence.marginals(model, weights)} if request.marginals else {}
    count = 1 if request.n_best is None else request.n_best
    return {"best": confidence.best_answers(model, weights, count), **extra}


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
