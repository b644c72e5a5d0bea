"""Applies templates to a corpus, giving the key of each feature at each token.

Each distinct word (a type) is hashed once, and a kernel joins the hashes as `names.py` describes.
An atom is one macro of a template, such as %x[-1,0].
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.sequences.features.templates.templates import (
    LONGEST_RUNS,
    MAX_OFFSET,
    TRANSFORMS,
    Template,
    classes_of,
)
from hpcstruct.models.sequences.features.vocabulary.names import (
    code_points,
    hash_parts,
    hash_span,
    key_of,
    pack_names,
    packed_hashes,
    unpack_names,
)

Tokens = tuple[Array, list[str]]
"""A column: each token's type (int32), and each type's text."""

_PADDING = [f"_B{beyond:+d}" for beyond in range(-MAX_OFFSET, MAX_OFFSET + 1)]
_PADS = len(_PADDING)
_COLUMN, _OFFSET, _FIRST_VALUE, _TYPES = range(4)
_CUTS = {f"prefix{n}": n for n in range(1, 10)} | {f"suffix{n}": -n for n in range(1, 10)}
"""The transforms that keep so many characters of `lower`, from its end if negative. A kernel hashes
those without their strings being made."""
_SOURCES = dict.fromkeys(_CUTS, "lower") | dict.fromkeys(LONGEST_RUNS, "x")


class Plan:
    """What applying some templates needs to know of them, worked out once.

    A run is one (column, transform) that they use. Its texts come from a source, another such pair.
    """

    def __init__(self, templates: Sequence[Template]) -> None:
        atoms = [atom for template in templates for atom in template.atoms]
        self.runs = list(dict.fromkeys(atom[:2] for atom in atoms))
        sources = [(column, _SOURCES.get(name, name)) for column, name in self.runs]
        self.sources = list(dict.fromkeys(sources))
        self.atoms = _table([(a.column, a.offset, self.runs.index(a[:2])) for a in atoms], 3)
        rows = [
            (self.sources.index(source), _CUTS.get(name, 0), LONGEST_RUNS.get(name, 0))
            for source, (_, name) in zip(sources, self.runs, strict=True)
        ]
        self.shortenings = _table(rows, 3)
        self.has_shapes = bool(self.shortenings[:, 2].any())
        self.atom_starts = np.cumsum([0, *(len(template.atoms) for template in templates)])
        self.texts = hash_parts([text for template in templates for text in template.texts])


def _table(rows: Sequence[Sequence[int]], width: int) -> Array:
    return np.array(rows, np.int64).reshape(-1, width)


class Expansion:
    """The templates applied to one corpus.

    Every text that an atom can expand to has a number, its value: first the markers for positions
    beyond the sentence, then each type's text in each run.
    """

    def __init__(self, plan: Plan, columns: Sequence[Tokens], offsets: Array) -> None:
        self._plan, self._names = plan, [names for _, names in columns]
        sizes = [len(self._names[column]) for column, _ in plan.runs]
        self._first_values = np.array(list(accumulate(sizes, initial=_PADS)))
        self._atoms = _placed(plan.atoms, self._first_values)
        self._atom_starts = plan.atom_starts
        self._types = np.array([types for types, _ in columns], np.int32).reshape(-1, offsets[-1])
        self._offsets = np.array(offsets)

    def keyed(self) -> tuple[Array, Array]:
        """Ids [tokens, templates], and the keys that they index.

        A template with one atom needs a key only for each type, and not for each token.
        """
        plan = self._atoms, self._atom_starts, self._types, self._offsets
        key_starts = _key_starts(*plan[:3])
        keys = np.empty(key_starts[-1], np.uint64)
        shape = self._types.shape[1], len(self._atom_starts) - 1
        ids = np.empty(shape, np.int32 if len(keys) < 2**31 else np.int64)
        _expand(*plan, self._plan.texts, self._value_hashes(), key_starts, ids, keys)
        return ids, keys

    def origins(self, places: Array) -> Tree:
        """What `feature_names` needs to name the features at these flat indices of the ids.

        That is each feature's template, and the text of each of its atoms.
        """
        tokens, templates = np.divmod(places, max(len(self._atom_starts) - 1, 1))
        atoms = np.empty(np.diff(self._atom_starts)[templates].sum(), np.int32)
        sentences = np.repeat(np.arange(len(self._offsets) - 1), np.diff(self._offsets))[tokens]
        plan = self._atoms, self._atom_starts, self._types, self._offsets
        _list_atoms(*plan, sentences, tokens, templates, atoms)
        is_used = np.zeros(self._first_values[-1], bool)
        is_used[:_PADS] = is_used[atoms] = True
        texts = list(_PADDING)
        for (column, transform), first in zip(self._plan.runs, self._first_values, strict=False):
            names = self._names[column]
            used = np.flatnonzero(is_used[first : first + len(names)]).tolist()
            texts += TRANSFORMS[transform]([names[each] for each in used])
        atoms = (np.cumsum(is_used, dtype=np.int32) - 1)[atoms]
        return {"templates": templates.astype(np.int32), "atoms": atoms, **pack_names(texts)}

    def _value_hashes(self) -> Array:
        """The `hash_parts` of every value's text."""
        texts, starts, plan = list(_PADDING), [], self._plan
        for column, transform in plan.sources:
            starts.append(len(texts))
            texts += TRANSFORMS[transform](self._names[column])
        points, lengths = code_points(texts)
        classes = classes_of(points) if plan.has_shapes else points
        runs = np.array(starts, np.int64), self._first_values, plan.shortenings
        hashes = np.empty((self._first_values[-1], 2), np.uint64)
        _hash_cuts(points, classes, lengths, lengths.cumsum(), *runs, hashes)
        return hashes


def feature_names(templates: Sequence[Template], origins: Tree) -> list[str]:
    values = unpack_names(origins)
    atoms = [values[value] for value in origins["atoms"].tolist()]
    forms = ["%s".join(template.texts) for template in templates]
    counts = np.array([len(template.atoms) for template in templates], int)[origins["templates"]]
    spans = pairwise([0, *np.cumsum(counts).tolist()])
    return [
        forms[template] % tuple(atoms[start:end])
        for template, (start, end) in zip(origins["templates"].tolist(), spans, strict=True)
    ]


def feature_keys(templates: Sequence[Template], origins: Tree) -> Array:
    """The keys of the names that `feature_names` returns, without building the strings."""
    atom_starts = np.cumsum([0, *(len(template.atoms) for template in templates)])
    texts = hash_parts([text for template in templates for text in template.texts])
    values = packed_hashes(origins)
    return _keys_of_origins(origins["templates"], origins["atoms"], atom_starts, texts, values)


@kernel
def _placed(planned: Array, first_values: Array) -> Array:
    """Each atom's column, offset, first value and number of types."""
    atoms = np.empty((len(planned), 4), np.int64)
    for atom in range(len(planned)):
        run = planned[atom, 2]
        atoms[atom, _COLUMN], atoms[atom, _OFFSET] = planned[atom, 0], planned[atom, 1]
        atoms[atom, _FIRST_VALUE] = first_values[run]
        atoms[atom, _TYPES] = first_values[run + 1] - first_values[run]
    return atoms


@kernel
def _keys_of_origins(
    templates: Array, atoms: Array, atom_starts: Array, texts: Array, values: Array
) -> Array:
    keys, place = np.empty(len(templates), np.uint64), 0
    for row, template in enumerate(templates):
        name = texts[atom_starts[template] + template, 0]
        for atom in range(atom_starts[template], atom_starts[template + 1]):
            value, text = atoms[place], atom + template + 1
            name = name * values[value, 1] + values[value, 0]
            name = name * texts[text, 1] + texts[text, 0]
            place += 1
        keys[row] = key_of(name)
    return keys


@kernel(forceinline=True, _nrt=False)
def _value(atoms: Array, atom: int, types: Array, token: int, first: int, end: int) -> np.uint64:
    """The index in `Expansion.values` of an atom's text at `token`, in sentence first:end."""
    place = token + atoms[atom, _OFFSET]
    if place < first:
        return np.uint64(MAX_OFFSET + place - first)
    if place >= end:
        return np.uint64(MAX_OFFSET + place - end + 1)
    found = types[np.uint64(atoms[atom, _COLUMN]), np.uint64(place)]
    return np.uint64(atoms[atom, _FIRST_VALUE] + found)


@kernel(_nrt=False)
def _hash_cuts(
    points: Array,
    classes: Array,
    lengths: Array,
    ends: Array,
    source_starts: Array,
    first_values: Array,
    shortenings: Array,
    hashes: Array,
) -> None:
    """Hash the markers, and then each run of texts.

    A run's `shortenings` are its source, one of `_CUTS` or 0, and one of `LONGEST_RUNS` or 0. With
    the last, the characters' `classes` are hashed in place of their `points`.
    """
    for value in range(_PADS):
        hashes[value, 0], hashes[value, 1] = hash_span(
            points, ends[value] - lengths[value], ends[value]
        )
    for run in range(len(shortenings)):
        first, cut, longest = (
            source_starts[shortenings[run, 0]],
            shortenings[run, 1],
            shortenings[run, 2],
        )
        for value in range(first_values[run], first_values[run + 1]):
            text = first + value - first_values[run]
            size = min(abs(cut), lengths[text]) if cut else lengths[text]
            start = ends[text] - (size if cut < 0 else lengths[text])
            if longest:
                total, power, repeats = np.uint64(0), np.uint64(1), 0
                for at in range(start, start + size):
                    repeats = repeats + 1 if at > start and classes[at] == classes[at - 1] else 1
                    if repeats <= longest:
                        own, factor = hash_span(classes, at, at + 1)
                        total, power = total * factor + own, power * factor
                hashes[value, 0], hashes[value, 1] = total, power
            else:
                hashes[value, 0], hashes[value, 1] = hash_span(points, start, start + size)


@kernel
def _key_starts(atoms: Array, atom_starts: Array, types: Array) -> Array:
    """Where each template's keys start: it has one, one for each value, or one for each token."""
    starts = np.zeros(len(atom_starts), np.int64)
    for template in range(len(atom_starts) - 1):
        atom, count = atom_starts[template], atom_starts[template + 1] - atom_starts[template]
        size = types.shape[1] if count > 1 else _PADS + atoms[atom, _TYPES] if count else 1
        starts[template + 1] = starts[template] + size
    return starts


@kernel(_nrt=False)
def _expand(
    atoms: Array,
    atom_starts: Array,
    types: Array,
    offsets: Array,
    texts: Array,
    values: Array,
    key_starts: Array,
    ids: Array,
    keys: Array,
) -> None:
    """Fill ids [tokens, templates] and the keys that they index. O(tokens * atoms).

    `texts` and `values` are the `hash_parts` of the templates' literal texts and of the atoms'
    texts.
    """
    for template in range(len(atom_starts) - 1):
        own = keys[key_starts[template] : key_starts[template + 1]]
        low, high = atom_starts[template], atom_starts[template + 1]
        own[:] = texts[low + template, 0]
        for atom in range(low, high):
            addend, factor = texts[atom + template + 1, 0], texts[atom + template + 1, 1]
            shift = atoms[atom, _FIRST_VALUE] - _PADS
            for place in range(len(own) if high - low == 1 else 0):
                value = np.uint64(place + shift * (place >= _PADS))
                own[place] = (own[place] * values[value, 1] + values[value, 0]) * factor + addend
            for sentence in range(len(offsets) - 1 if high - low > 1 else 0):
                first, end = offsets[sentence], offsets[sentence + 1]
                for token in range(first, end):
                    value, at = _value(atoms, atom, types, token, first, end), np.uint64(token)
                    own[at] = (own[at] * values[value, 1] + values[value, 0]) * factor + addend
        for place in range(len(own)):
            own[place] = key_of(own[place])
    for sentence in range(len(offsets) - 1):
        first, end = offsets[sentence], offsets[sentence + 1]
        for template in range(len(atom_starts) - 1):
            atom, start = atom_starts[template], key_starts[template]
            count = atom_starts[template + 1] - atom
            if count == 1:
                shift = atoms[atom, _FIRST_VALUE] - _PADS
                for token in range(first, end):
                    found = np.int64(_value(atoms, atom, types, token, first, end))
                    ids[np.uint64(token), template] = start + found - shift * (found >= _PADS)
            else:
                for token in range(first, end):
                    ids[np.uint64(token), template] = start + token * (count > 1)


@kernel(_nrt=False)
def _list_atoms(
    atoms: Array,
    atom_starts: Array,
    types: Array,
    offsets: Array,
    sentences: Array,
    tokens: Array,
    templates: Array,
    out: Array,
) -> None:
    count = 0
    for row in range(len(tokens)):
        first, end = offsets[sentences[row]], offsets[sentences[row] + 1]
        for atom in range(atom_starts[templates[row]], atom_starts[templates[row] + 1]):
            out[count] = _value(atoms, atom, types, tokens[row], first, end)
            count += 1
