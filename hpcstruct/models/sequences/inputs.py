"""How each kind of data gives a sequence model its labels and features."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.text.corpus import Column, Corpus, counted
from hpcstruct.formats.text.decoding import read_lines
from hpcstruct.formats.text.unlabelled import PlainUse, open_unlabelled
from hpcstruct.models.sequences.features.builtin import builtin_templates
from hpcstruct.models.sequences.features.expansion import Expansion, feature_keys, feature_names
from hpcstruct.models.sequences.features.pairs import NO_VALUES
from hpcstruct.models.sequences.features.templates import (
    EDGE,
    NODE,
    Template,
    TemplateError,
    parse_template,
)
from hpcstruct.models.sequences.features.vocabulary import Keyed

MAX_TEMPLATES = 1000


class SequenceInput(ABC):
    """A way of reading data, fixed by the training data. Its state is plain values."""

    formats: ClassVar[tuple[str, ...]]
    title: ClassVar[str]
    """What such data is called."""

    def __init__(self, state: Tree) -> None:
        self.state = state

    @classmethod
    @abstractmethod
    def choose(cls, data: Any, settings: Settings, has_edges: bool) -> Self:
        """`has_edges` says whether the model can use features of label pairs."""

    @abstractmethod
    def describe(self) -> str:
        """What is predicted from what."""

    @abstractmethod
    def label_column(self, data: Any) -> str:
        """Where the labels are in `data.columns`, or would be."""

    def open(self, path: str, settings: Settings) -> Source:
        format, encoding = settings.get("format"), settings.get("encoding")
        return open_unlabelled(path, format, encoding, self.plain_use())

    def plain_use(self) -> PlainUse | None:
        """None unless words alone are enough."""
        return None

    def render(self, data: Any, labels: Column) -> Any:
        return data.render({self.label_column(data): labels})

    def importance(self, data: Any) -> Array:
        """Float64 [sequences]: how many times each counts in training."""
        return np.ones(len(data))

    @abstractmethod
    def nodes(self, data: Any) -> Keyed:
        """The features of each site's label."""

    @abstractmethod
    def node_names(self, origins: Tree) -> list[str]: ...

    def edges(self, data: Any) -> Keyed:
        """The features of each site's label together with the one before."""
        return _edges_of([Template((EDGE,), ())], [], data.offsets)

    def edge_names(self, origins: Tree) -> list[str]:
        return [EDGE] * len(origins["templates"])

    @property
    def edges_vary(self) -> bool:
        return False


class TemplateInput(SequenceInput):
    """Templates over the columns of a corpus. A template's column n is `inputs[n]`."""

    formats = ("conllu", "columns")
    title = "CoNLL-U or column files"

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self._templates: dict[str, list[Template]] = {NODE: [], EDGE: []}
        for line in state["templates"]:
            self._templates[line[0]].append(parse_template(line, len(state["inputs"])))

    @classmethod
    def choose(cls, data: Corpus, settings: Settings, has_edges: bool) -> Self:
        is_treebank = data.format == "conllu"
        names = list(data.columns)
        label = _column(
            data, "--label", settings["label"] or ("upos" if is_treebank else names[-1])
        )
        inputs = ["form"] if is_treebank else [name for name in names if name != label]
        if settings["input_columns"]:
            chosen = settings["input_columns"].split(",")
            inputs = [_column(data, "--input-columns", name) for name in chosen]
        if not inputs:
            remedy = "Give a word and its label on each line, with a space or a tab between"
            raise data.refusal(0, "there is only one column", remedy)
        if label in inputs:
            raise InputError(
                f"Column {label} is both the label and an input. Change --label or --input-columns."
            )
        if settings["template"]:
            templates = read_templates(settings["template"], len(inputs), has_edges)
        else:
            templates = builtin_templates(len(inputs)) + [EDGE] * has_edges
        state = {"format": data.format, "width": len(names), "label": label, "inputs": inputs}
        return cls({**state, "templates": templates})

    def describe(self) -> str:
        label, inputs = self.state["label"], ", ".join(self.state["inputs"])
        if self.state["format"] == "columns":
            label, inputs = f"column {label}", f"column{'s' * (',' in inputs)} {inputs}"
        return f"{label} from {inputs}, with {counted(len(self.state['templates']), 'template')}"

    def label_column(self, data: Corpus) -> str:
        return self._locate(data)[0]

    def plain_use(self) -> PlainUse | None:
        inputs, width = self.state["inputs"], self.state["width"]
        if self.state["format"] == "conllu":
            return PlainUse("conllu", (1, 2)) if inputs == ["form"] else None
        return PlainUse("columns", (1, width - 1, width)) if len(inputs) == 1 else None

    def nodes(self, data: Corpus) -> Keyed:
        expansion = Expansion(self._templates[NODE], self._tokens(data), data.offsets)
        keys = expansion.keys()
        starts = np.arange(len(keys) + 1) * keys.shape[1]
        return Keyed(starts, keys.reshape(-1), NO_VALUES, expansion.origins)

    def node_names(self, origins: Tree) -> list[str]:
        return feature_names(self._templates[NODE], origins)

    def node_keys(self, origins: Tree) -> Array:
        return feature_keys(self._templates[NODE], origins)

    def edges(self, data: Corpus) -> Keyed:
        return _edges_of(self._templates[EDGE], self._tokens(data), data.offsets)

    def edge_names(self, origins: Tree) -> list[str]:
        return feature_names(self._templates[EDGE], origins)

    @property
    def edges_vary(self) -> bool:
        return any(template.atoms for template in self._templates[EDGE])

    def _tokens(self, data: Corpus) -> list[tuple[Array, list[str]]]:
        columns = [data.columns[name] for name in self._locate(data)[1]]
        return [(column.ids, column.names) for column in columns]

    def _locate(self, data: Corpus) -> tuple[str, list[str]]:
        """This file's label and input columns. A label that it lacks comes after the last."""
        label, inputs, width = self.state["label"], self.state["inputs"], len(data.columns)
        if data.format == "conllu":
            if self.state["format"] == "conllu":
                return label, inputs
            cause = "this is CoNLL-U, but the model was trained on a column file"
            raise bad_file(data.path, cause, "Give a file with the same columns")
        full_width = self.state["width"]
        if self.state["format"] == "conllu":
            full_width = len(inputs) + 1
            label, inputs = str(len(inputs)), [str(place) for place in range(len(inputs))]
        if width == full_width:
            return label, inputs
        if width == full_width - 1:
            return str(width), [str(int(name) - (int(name) > int(label))) for name in inputs]
        if width == len(inputs) == 1:
            return "1", ["0"]
        raise data.refusal(
            0,
            f"{counted(width, 'column')} found, but the model takes {full_width}, "
            f"or {full_width - 1} without the label",
            "Give the columns that it was trained on",
        )


def read_templates(path: str, column_count: int, has_edges: bool) -> list[str]:
    """The checked lines of a CRF++ template file."""
    templates: list[str] = []
    for number, text in read_lines(path):
        line = text.strip()
        if not line or line.startswith("#"):
            continue
        try:
            atoms = parse_template(line, column_count).atoms
        except TemplateError as error:
            raise bad_file(path, error.args[0], error.args[1], number) from None
        if line.startswith(EDGE) and atoms and not has_edges:
            cause = "this model cannot use a B template with macros"
            raise bad_file(path, cause, "Remove the line, or use --model chain", number)
        if len(templates) == MAX_TEMPLATES:
            cause = f"there are more templates than the limit of {MAX_TEMPLATES:,}"
            raise bad_file(path, cause, "Check that this is the template file", number)
        templates.append(line)
    if not templates:
        raise bad_file(path, "there are no templates", "Write one a line, like U01:%x[-1,0]")
    return templates


def _column(data: Corpus, flag: str, name: str) -> str:
    name = name.strip().lower()
    if name not in data.columns:
        cause = f"there is no column {name!r}"
        raise bad_file(data.path, cause, f"Choose {flag} from {', '.join(data.columns)}")
    return name


def _edges_of(
    templates: list[Template], tokens: list[tuple[Array, list[str]]], offsets: Array
) -> Keyed:
    """The first site of a sequence has no label before it, and so no features."""
    expansion = Expansion(templates, tokens, offsets)
    has_edge = np.ones(offsets[-1], bool)
    has_edge[offsets[:-1]] = False
    sites, count = np.flatnonzero(has_edge), len(templates)

    def origins(entries: Array) -> Tree:
        return expansion.origins(sites[entries // count] * count + entries % count)

    starts = np.concatenate([[0], np.cumsum(has_edge)]) * count
    return Keyed(starts, expansion.keys()[sites].reshape(-1), NO_VALUES, origins)
