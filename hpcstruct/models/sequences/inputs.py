"""How each kind of data gives a sequence model its labels and features."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.text.layouts.columns import keep_empty_columns
from hpcstruct.formats.text.sentences.corpus import (
    COLUMN_NAMES,
    ENTITY_COLUMN,
    Column,
    Corpus,
    counted,
    word_numbers,
)
from hpcstruct.formats.text.sentences.spelling import plain_column
from hpcstruct.formats.text.unlabelled import PlainUse, open_unlabelled
from hpcstruct.models.sequences.column_choice import choose_columns
from hpcstruct.models.sequences.features.lexical import word_classes
from hpcstruct.models.sequences.features.templates.builtin import builtin_templates, spelt_out
from hpcstruct.models.sequences.features.templates.expansion import (
    Expansion,
    Plan,
    feature_keys,
    feature_names,
)
from hpcstruct.models.sequences.features.templates.template_files import (
    empty_set_for,
    read_templates,
)
from hpcstruct.models.sequences.features.templates.templates import EDGE, NODE, Template
from hpcstruct.models.sequences.features.vocabulary.keyed import Keyed


class SequenceInput(ABC):
    """A way of reading data, fixed by the training data. Its state is plain values."""

    formats: ClassVar[tuple[str, ...]]
    title: ClassVar[str]
    """What such data is called."""

    def __init__(self, state: Tree) -> None:
        self.state = state

    @classmethod
    @abstractmethod
    def choose(cls, data: Corpus, settings: Settings, has_edges: bool) -> Self:
        """`has_edges` says whether the model can use features of label pairs."""

    @abstractmethod
    def describe(self) -> str:
        """What is predicted from what."""

    def label_column(self, data: Corpus) -> str:
        """Where the labels are in `data.columns`, or would be."""
        return data.schema.usual_label

    def columns_read(self, data: Corpus) -> list[str]:
        return list(data.columns)

    def open(self, path: str, settings: Settings) -> Source:
        format, encoding = settings.get("format"), settings.get("encoding")
        return open_unlabelled(
            path, format, encoding, self.plain_use(), settings.get("usual_format")
        )

    def made_up_site(self) -> Any:
        """A site as a program would list it."""
        return {"made up": 0.5}

    def plain_use(self) -> PlainUse | None:
        """None unless words alone are enough."""
        return None

    def render(self, data: Corpus, labels: Column) -> Any:
        return data.render({self.label_column(data): labels})

    def importance(self, data: Corpus) -> Array:
        """Float64 [sequences]: how many times each counts in training."""
        return np.ones(len(data)) if data.importance is None else data.importance

    @abstractmethod
    def nodes(self, data: Corpus) -> Keyed:
        """The features of each site's label."""

    def entries_per_site(self, data: Corpus) -> float:
        return len(self.atom_counts(NODE)) or self.nodes(data).entry_count / int(data.offsets[-1])

    def node_origins(self, data: Corpus, entries: Array) -> Tree:
        return self.nodes(data).origins(entries)

    @abstractmethod
    def node_names(self, origins: Tree) -> list[str]: ...

    def edges(self, data: Corpus) -> Keyed:
        """The features of each site's label together with the one before."""
        return _edges_of(Plan([Template((EDGE,), ())]), [], data.offsets)

    def edge_names(self, origins: Tree) -> list[str]:
        return [EDGE] * len(origins["templates"])

    @property
    def edges_vary(self) -> bool:
        return False

    def atom_counts(self, kind: str) -> list[int]:
        """The number of macros in each template of a kind."""
        return [0] if kind == EDGE else []


class TemplateInput(SequenceInput):
    """Templates over the columns of a corpus. A template's column n is `inputs[n]`."""

    formats = ("conllu", "columns", "jsonl")
    title = "CoNLL-U, column files or JSON Lines"

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self._tables: Tree = state.get("knowledge", {})
        macros = word_classes.macros_of(self._tables)
        self._parsed = empty_set_for(state["templates"], len(state["inputs"]), macros)
        for line in state["templates"]:
            self._parsed.add(line)
        self._templates = self._parsed.templates
        self._plans = {kind: Plan(templates) for kind, templates in self._templates.items()}

    @classmethod
    def choose(cls, data: Corpus, settings: Settings, has_edges: bool) -> Self:
        state = choose_columns(data, settings)
        state |= {"normalises": True} if settings["normalise"] else {}
        if tables := word_classes.read_tables(settings):
            state["knowledge"] = tables
            word_classes.check_coverage(tables, data.columns[state["inputs"][0]], data.offsets)
        if settings.get("template"):
            templates = cls(state | {"templates": []}).with_defaults(
                settings["template"], has_edges
            )
        else:
            own = spelt_out(list(data.schema.templates))
            templates = own or builtin_templates(len(state["inputs"]))
            templates += word_classes.default_templates(tables, []) + [EDGE] * has_edges
        return cls({**state, "templates": templates})

    def with_defaults(self, path: str, has_edges: bool) -> list[str]:
        """A file's templates, and the usual ones for vectors or lexicons that it leaves out."""
        macros = word_classes.macros_of(self._tables)
        lines = read_templates(path, len(self.state["inputs"]), has_edges, macros)
        return lines + word_classes.default_templates(self._tables, lines)

    def describe(self) -> str:
        label, inputs = self.state["label"], ", ".join(self.state["inputs"])
        if self.state["format"] == "columns":
            label, inputs = f"column {label}", f"column{'s' * (',' in inputs)} {inputs}"
        for name in self.state.get("counters", ()):
            inputs += f" (column {name} counts the words, and is left out)"
        return f"{label} from {inputs}, with {counted(len(self.state['templates']), 'template')}"

    def label_column(self, data: Corpus) -> str:
        return self._locate(data)[0]

    def columns_read(self, data: Corpus) -> list[str]:
        """In a file of plain columns, the others may be needed to tell which column is which."""
        label, inputs = self._locate(data)
        if data.format == "columns":
            return list(data.columns)
        return [name for name in (label, *inputs) if name in data.columns]

    def plain_use(self) -> PlainUse | None:
        inputs, width = self.state["inputs"], self.state["width"]
        if self.state["format"] == "conllu":
            has_place = self.state["label"].partition(":")[0] in COLUMN_NAMES
            format = "conllu" if has_place else "columns"
            return PlainUse(format, (1, 2)) if inputs == ["form"] else None
        width = 2 if self.state["format"] == "jsonl" else width
        return PlainUse("columns", (1, width - 1, width)) if len(inputs) == 1 else None

    def made_up_site(self) -> Any:
        return ("a",) * len(self.state["inputs"])

    def words(self, data: Corpus) -> Column:
        return self.columns(data)[0]

    def columns(self, data: Corpus) -> list[Column]:
        names = self._locate(data)[1]
        spelt = (names[0], "form", "lemma") if self.state.get("normalises") else ()
        return [plain_column(data.columns[n]) if n in spelt else data.columns[n] for n in names]

    def nodes(self, data: Corpus) -> Keyed:
        return self._node_expansion(data).keyed()

    def node_origins(self, data: Corpus, entries: Array) -> Tree:
        return self._node_expansion(data).origins(entries)

    def _node_expansion(self, data: Corpus) -> Expansion:
        return Expansion(self._plans[NODE], self._tokens(NODE, data), data.offsets)

    def node_names(self, origins: Tree) -> list[str]:
        return feature_names(self._templates[NODE], origins)

    def node_keys(self, origins: Tree) -> Array:
        return feature_keys(self._templates[NODE], origins)

    def edges(self, data: Corpus) -> Keyed:
        tokens = self._tokens(EDGE, data) if self.edges_vary else []
        return _edges_of(self._plans[EDGE], tokens, data.offsets)

    def edge_names(self, origins: Tree) -> list[str]:
        return feature_names(self._templates[EDGE], origins)

    @property
    def edges_vary(self) -> bool:
        return any(template.atoms for template in self._templates[EDGE])

    def atom_counts(self, kind: str) -> list[int]:
        return [len(template.atoms) for template in self._templates[kind]]

    def _tokens(self, kind: str, data: Corpus) -> list[tuple[Array, list[str]]]:
        columns = self.columns(data)
        added = word_classes.columns_of(self._tables, columns[0], data.offsets)
        own = [(each.ids, each.names) for each in columns]
        return self._parsed.columns(kind, own + added, data.offsets)

    def _locate(self, data: Corpus) -> tuple[str, list[str]]:
        """This file's label and input columns. The label's may not be there yet."""
        if data.format == "columns":
            return self._locate_by_place(data)
        label, inputs = self.state["label"], self.state["inputs"]
        aliases = data.schema.aliases
        if self.state["format"] == "columns" and {label, *inputs} <= aliases.keys():
            return aliases[label], [aliases[name] for name in inputs]
        if self.state["format"] == data.format and all(name in data.columns for name in inputs):
            return label, inputs
        if data.format == "conllu" != self.state["format"] and len(inputs) == 1:
            return ENTITY_COLUMN, ["form"]
        if data.format == "jsonl" and len(inputs) == 1:
            is_named = self.state["format"] != "columns"
            return label if is_named else data.schema.usual_label, [data.schema.word_column]
        cause = f"this is {data.describe()}, but the model learnt {self.describe()}"
        if data.format == "conllu" and self.state["format"] == "columns":
            cause = "this is CoNLL-U, but the model reads several columns of a column file"
        raise bad_file(data.path, cause, "Give a file with the same columns")

    def _locate_by_place(self, data: Corpus) -> tuple[str, list[str]]:
        """A label that the file lacks comes after its last column."""
        label, inputs = self.state["label"], self.state["inputs"]
        full = [*inputs, label]
        if self.state["format"] == "columns":
            full = list(map(str, range(self.state["width"])))
        if self.state.get("has_empty_cells"):
            keep_empty_columns(data, (len(full), len(full) - 1))
        width = len(data.columns)
        counters = self.state.get("counters", [])
        for absent in ([], [label], counters, [*counters, label]):
            present = [name for name in full if name not in absent]
            if len(present) == width and self._has_counters(data, present):
                places = {name: str(place) for place, name in enumerate(present)}
                return places.get(label, str(width)), [places[name] for name in inputs]
        if width == len(inputs) == 1:
            return "1", ["0"]
        cause = (
            f"{counted(width, 'column')} found, but the model takes {len(full)}, "
            f"or {len(full) - 1} without the label"
        )
        for name in counters:
            cause += f", of which column {name} numbers the words"
        raise data.refusal(0, cause, "Give the columns that it was trained on")

    def _has_counters(self, data: Corpus, present: list[str]) -> bool:
        """Whether there are numbers in the places where training had a column that counted."""
        places = [present.index(name) for name in self.state.get("counters", ()) if name in present]
        return all((word_numbers(data.columns[str(n)], 100) >= 0).mean() > 0.5 for n in places)


def _edges_of(plan: Plan, tokens: list[tuple[Array, list[str]]], offsets: Array) -> Keyed:
    """The first site of a sequence has no label before it, and so no features."""
    has_edge = np.ones(offsets[-1], bool)
    has_edge[offsets[:-1]] = False
    starts = np.concatenate([[0], np.cumsum(has_edge)])
    return Expansion(plan, tokens, offsets).keyed().of_cells(starts, np.flatnonzero(has_edge))
