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
from hpcstruct.models.sequences.features.vocabulary.keyed import NO_VALUES, Keyed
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
_SAME, _OWN = range(2)
"""The groups of templates with no atom and with several. Each column and offset follows."""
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
        places = list(dict.fromkeys((atom.column, atom.offset) for atom in atoms))
        self.places = _table(places, 2)
        groups = {atom: _OWN + 1 + places.index((atom.column, atom.offset)) for atom in atoms}
        self.atoms = _table([(groups[atom], self.runs.index(atom[:2])) for atom in atoms], 2)
        """Each atom's group and run."""
        own = (each.atoms for each in templates)
        self.groups = np.array(
            [_OWN if len(each) > 1 else groups[each[0]] if each else _SAME for each in own],
            np.int64,
        )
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
        types = np.array([types for types, _ in columns], np.int32).reshape(-1, offsets[-1])
        self._ids = _ids_of(plan.places, types, np.array(offsets))

    def keyed(self) -> Keyed:
        """A template with one atom needs a key only for each type, and not for each token."""
        plan, ids = self._plan, self._ids
        bases = _key_starts(plan.atoms, plan.atom_starts, self._first_values, ids.shape[1])
        keys, values = np.empty(bases[-1], np.uint64), self._value_hashes()
        _expand(
            plan.atoms, plan.atom_starts, self._first_values, ids, plan.texts, values, bases, keys
        )
        starts = np.arange(ids.shape[1] + 1)
        return Keyed(starts, ids, plan.groups, bases[:-1], keys, NO_VALUES, self.origins)

    def origins(self, entries: Array) -> Tree:
        """What `feature_names` needs to name the features at these entries.

        That is each feature's template, and the text of each of its atoms.
        """
        plan, entries = self._plan, np.array(entries, np.int64)
        templates, atoms = _list_atoms(
            plan.atoms, plan.atom_starts, self._first_values, self._ids, entries
        )
        is_used = np.zeros(self._first_values[-1], bool)
        is_used[:_PADS] = is_used[atoms] = True
        texts = list(_PADDING)
        for (column, transform), first in zip(self._plan.runs, self._first_values, strict=False):
            names = self._names[column]
            used = np.flatnonzero(is_used[first : first + len(names)]).tolist()
            texts += TRANSFORMS[transform]([names[each] for each in used])
        atoms = (np.cumsum(is_used, dtype=np.int32) - 1)[atoms]
        return {"templates": templates, "atoms": atoms, **pack_names(texts)}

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
def _ids_of(places: Array, types: Array, offsets: Array) -> Array:
    """`Keyed.ids`. In the group of a column and an offset, the markers come before the types."""
    ids = np.empty((_OWN + 1 + len(places), offsets[-1]), np.int32)
    for token in range(offsets[-1]):
        ids[_SAME, token], ids[_OWN, token] = 0, token
    for place in range(len(places)):
        own, column, offset = ids[_OWN + 1 + place], types[places[place, 0]], places[place, 1]
        for token in range(max(-offset, 0), len(own) - max(offset, 0)):
            own[np.uint64(token)] = _PADS + column[np.uint64(token + offset)]
        for sentence in range(len(offsets) - 1):
            first, end = offsets[sentence], offsets[sentence + 1]
            for token in range(first, min(first - offset, end)):
                own[token] = MAX_OFFSET + token + offset - first
            for token in range(max(end - offset, first), end):
                own[token] = MAX_OFFSET + token + offset - end + 1
    return ids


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


@kernel(forceinline=True)
def _value(own: int, first_value: int) -> np.uint64:
    """The value of an id in the run that starts at `first_value`."""
    return np.uint64(own + (first_value - _PADS) * (own >= _PADS))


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
def _key_starts(atoms: Array, atom_starts: Array, first_values: Array, tokens: int) -> Array:
    """Where each template's keys start: it has one, one for each id, or one for each token."""
    starts = np.zeros(len(atom_starts), np.int64)
    for template in range(len(atom_starts) - 1):
        atom, count = atom_starts[template], atom_starts[template + 1] - atom_starts[template]
        size = tokens if count else 1
        if count == 1:
            size = _PADS + first_values[atoms[atom, 1] + 1] - first_values[atoms[atom, 1]]
        starts[template + 1] = starts[template] + size
    return starts


@kernel(_nrt=False)
def _expand(
    atoms: Array,
    atom_starts: Array,
    first_values: Array,
    ids: Array,
    texts: Array,
    values: Array,
    key_starts: Array,
    keys: Array,
) -> None:
    """Fill the keys. O(types) for a template with one atom, and otherwise O(tokens * atoms).

    `texts` and `values` are the `hash_parts` of the templates' literal texts and of the atoms'
    texts.
    """
    for template in range(len(atom_starts) - 1):
        own = keys[key_starts[template] : key_starts[template + 1]]
        low, high = atom_starts[template], atom_starts[template + 1]
        for place in range(len(own)):
            own[place] = texts[low + template, 0]
        for atom in range(low, high):
            addend, factor = texts[atom + template + 1, 0], texts[atom + template + 1, 1]
            group, first_value = ids[atoms[atom, 0]], first_values[atoms[atom, 1]]
            for place in range(len(own)):
                value = _value(place if high - low == 1 else np.int64(group[place]), first_value)
                own[place] = (own[place] * values[value, 1] + values[value, 0]) * factor + addend
        for place in range(len(own)):
            own[place] = key_of(own[place])


@kernel
def _list_atoms(
    atoms: Array, atom_starts: Array, first_values: Array, ids: Array, entries: Array
) -> tuple[Array, Array]:
    """Each entry's template, and the values of their atoms end to end."""
    templates, template_count, count = np.empty(len(entries), np.int32), len(atom_starts) - 1, 0
    for row in range(len(entries)):
        templates[row] = template = entries[row] % template_count
        count += atom_starts[template + 1] - atom_starts[template]
    values, count = np.empty(count, np.int32), 0
    for row in range(len(entries)):
        token = entries[row] // template_count
        for atom in range(atom_starts[templates[row]], atom_starts[templates[row] + 1]):
            values[count] = _value(ids[atoms[atom, 0], token], first_values[atoms[atom, 1]])
            count += 1
    return templates, values
