"""Labelling a file as a stream, with its blocks dealt to the ranks and written in order."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import flag_of
from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.dense import DenseSource
from hpcstruct.formats.grids.arrays import split_part
from hpcstruct.formats.output import check_output, text_writer
from hpcstruct.formats.text.layouts.conll import ConllLayout
from hpcstruct.formats.text.layouts.documents import (
    NEW_DOCUMENT,
    Document,
    Passage,
    SentenceFacts,
    sentence_facts,
)
from hpcstruct.formats.text.layouts.plain import PlainBlock
from hpcstruct.formats.text.reading import LINES, PLAIN_TEXT, RAW_TEXT, TextBlock, TextSource
from hpcstruct.formats.text.scanning.decoding import is_stream, name_of
from hpcstruct.formats.text.sentences.corpus import counted, words_of
from hpcstruct.formats.text.unlabelled import RawSource
from hpcstruct.models.abilities import ConfidentModel, FixedLabelModel, RawTextModel, having
from hpcstruct.models.base import Model
from hpcstruct.models.stored import StoredModel
from hpcstruct.mpi.team import Team
from hpcstruct.prediction import confidence
from hpcstruct.prediction.spans import chunker_of, sentence_texts, spans_of

_RECORDS_SHOWN = 10
_ONE_WORD = "1\ta" + "\t_" * 8 + "\n"
_Dealt = tuple[Any, str | None]
"""A block, or the passages of raw text, and the id of the document in which it begins."""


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
    confidence: bool = False
    split_multiwords: bool = False
    text_key: str | None = None
    id_key: str | None = None
    document: str | None = None
    """The input's name among many."""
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
    how = {"format": format, "encoding": usual["usual_encoding"]}
    return model.read(path, how | {"entities": training.get("settings", {}).get("entities")})


def open_as_trained(model: Model, request: Request) -> Source:
    encoding = request.encoding or request.usual_encoding
    return model.open_input(request.input, vars(request) | {"encoding": encoding})


def conllu_block(text: str, name: str) -> TextBlock:
    return TextBlock(ConllLayout(_ONE_WORD), name, text, 1)


def label_file(loaded: StoredModel, request: Request, team: Team) -> None:
    """Collective. Bad records are reported once the others are written."""
    label = team.together(lambda: _Labeller(loaded, request))
    with contextlib.ExitStack() as cleanup:
        opened = team.on_root(lambda: _open(loaded, request, label.writes_json, cleanup))
        source, blocks, write = opened or (None, iter(()), print)
        raw_format = team.broadcast(source.format if isinstance(source, RawSource) else None)
        _map_blocks(blocks, label, raw_format, write, team)
        team.on_root(cleanup.close)
    team.on_root(lambda: _report_records(source))


def _open(
    loaded: StoredModel, request: Request, writes_json: bool, cleanup: contextlib.ExitStack
) -> tuple[Source, Iterator[_Dealt], Callable[[Any], object]]:
    source = open_as_trained(loaded.model, request)
    writer = text_writer if writes_json else source.writer
    if not os.path.isdir(request.input):
        # Only an output that is the whole input, with predictions, may take its place.
        is_copy = not writes_json and isinstance(source, TextSource | DenseSource)
        is_in_place = is_copy and request.output not in (None, "-")
        check_output(request.output, [] if is_in_place else [split_part(request.input)[0]])
    blocks: Iterator[Any]
    if isinstance(source, RawSource):
        reader, waits = having(RawTextModel, loaded.model, "Raw text"), not is_stream(source.path)
        document = Document.named(request.document) if request.document else None
        passages = reader.passages(source.chunks, waits, loaded.weights, source.format, document)
        blocks = source.records or ([passage] for passage in passages)
    elif request.offsets:
        raise InputError(f"--offsets are places in raw text. Add --format {RAW_TEXT}.")
    elif request.split_multiwords and not request.document:
        raise InputError(f"--split-multiwords is for tokenised text. Add --format {PLAIN_TEXT}.")
    else:
        blocks = source.blocks()
    return source, _with_documents(blocks, request), cleanup.enter_context(writer(request.output))


def _with_documents(blocks: Iterator[Any], request: Request) -> Iterator[_Dealt]:
    document = None
    for block in blocks:
        yield (
            block,
            block[0].document and block[0].document.name if isinstance(block, list) else document,
        )
        if request.spans and isinstance(block, TextBlock):
            document = [document, *NEW_DOCUMENT.findall(block.text)][-1] or None
        elif isinstance(block, PlainBlock) and block.document:
            document = block.document.name


def _report_records(source: Source | None) -> None:
    if isinstance(source, RawSource) and source.rejected:
        lines = list(map(str, source.rejected[:_RECORDS_SHOWN]))
        left_out = counted(len(source.rejected), "bad record")
        raise InputError("\n".join([*lines, f"The output has every record but for {left_out}."]))


class _Labeller:
    """From a block's data to its output. Making it refuses what the model cannot do."""

    def __init__(self, loaded: StoredModel, request: Request) -> None:
        self.loaded, self.request, model = loaded, request, loaded.model
        askers = {f"--format {request.format}": request.format in (RAW_TEXT, LINES)}
        for key in ("offsets", "split_multiwords", "text_key", "id_key"):
            askers[flag_of(key)] = getattr(request, key)
        for asker in filter(askers.get, askers):
            having(RawTextModel, model, asker)
        self._analyses = _analyses(model, loaded.weights, request)
        self._chunker = chunker_of(model, "--spans") if request.spans else None
        self._keeper = (
            having(FixedLabelModel, model, "--keep-labels") if request.keep_labels else None
        )
        self._judge = having(ConfidentModel, model, "--confidence") if request.confidence else None
        if self._judge is not None:
            self._judge.require_confidence()
        self.writes_json = bool(self._analyses or self._chunker)

    def __call__(self, data: Any, document: str | None) -> Any:
        model, weights, data = self.loaded.model, self.loaded.weights, self.loaded.with_tags(data)
        examples = model.encode(data)
        if self._keeper is not None:
            examples = self._keeper.with_fixed_labels(data, examples, weights, None)
        chances = self._judge.confidences(examples, weights) if self._judge else None
        if self.writes_json:
            return "".join(self._json_lines(data, examples, document, chances))
        render = self._keeper.render_kept if self._keeper else model.render
        if chances is None:
            return render(data, self.loaded.predict_encoded(examples))
        text = render(confidence.in_misc(data, chances[0]), self.loaded.predict_encoded(examples))
        return confidence.in_comments(text, chances[1])

    def _json_lines(
        self, data: Any, examples: Examples, document: str | None, chances: Any
    ) -> Iterator[str]:
        words, chunker = words_of(data), self._chunker
        texts = sentence_texts(data) if chunker and words else [""] * len(data)
        is_named = chunker or isinstance(self.loaded.model, RawTextModel)
        has_facts = is_named and data.format == "conllu"
        facts = sentence_facts(data, document) if has_facts else [SentenceFacts({}, [])] * len(data)
        for number, (text, (ids, places)) in enumerate(zip(texts, facts, strict=True)):
            sites = slice(*examples["offsets"][number : number + 2])
            found: Tree = ids | ({"words": words[sites]} if words else {})
            found |= {key: analyse(examples, number) for key, analyse in self._analyses.items()}
            if chunker is not None:
                found |= {"text": text} if words else {}
                weights = self.loaded.weights
                found["spans"] = spans_of(
                    chunker, examples, number, weights, words[sites], text, places
                )
            if chances is not None:
                found |= {
                    "confidence": chances[1][number],
                    "confidences": chances[0][sites].tolist(),
                }
            yield json.dumps(found, ensure_ascii=False) + "\n"


def _analyses(model: Model, weights: Array, request: Request) -> dict[str, confidence.Analysis]:
    """What each JSON line holds beside the words; nothing if the output is not JSON."""
    if request.n_best is None and not request.marginals:
        return {}
    extra = {"marginals": confidence.marginals(model, weights)} if request.marginals else {}
    count = 1 if request.n_best is None else request.n_best
    return {"best": confidence.best_answers(model, weights, count), **extra}


def _map_blocks(
    blocks: Iterator[_Dealt],
    label: _Labeller,
    raw_format: str | None,
    write: Callable[[Any], object],
    team: Team,
) -> None:
    """Rank 0 deals out `blocks`, one per rank and round, and writes the results in order.

    Raw text first becomes CoNLL-U of words alone, whose sentences are numbered across the blocks.
    """
    model: Any = label.loaded.model
    request, sentences = label.request, 0

    def read_round() -> list[_Dealt]:
        taken = list(itertools.islice(blocks, team.size))
        return taken + [(None, None)] * (team.size - len(taken))

    def tokenised(passages: list[Passage] | None) -> TextBlock | None:
        nonlocal sentences
        found = team.together(
            lambda: passages and model.tokenise(passages, label.loaded.weights, raw_format)
        )
        counts = team.gather_to_all(found.sentence_count if found else 0)
        before, sentences = sentences + sum(counts[: team.rank]), sentences + sum(counts)
        text = found.as_conllu(before, request.offsets or request.spans) if found else ""
        return conllu_block(text, name_of(request.input)) if text else None

    def run_round() -> bool:
        block, document = team.scatter(team.on_root(read_round) or [])
        if team.broadcast(block is None):
            return False
        block = tokenised(block) if raw_format else block
        results = team.gather(
            team.together(lambda: [] if block is None else [label(block.parse(), document)])
        )
        team.on_root(lambda: [write(result) for result in itertools.chain(*results)])
        return True

    while run_round():
        pass
