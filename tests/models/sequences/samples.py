"""Small data and plain-Python references for the tests of the sequence models."""

import re

import numpy as np

from hpcstruct.core import records as layout
from hpcstruct.core.records import Records


def settings_of(owner, **changes):
    return {option.name: option.default for option in owner.options} | changes


def write(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return str(folder / name)


def as_columns(sentences):
    return "".join("".join(" ".join(row) + "\n" for row in rows) + "\n" for rows in sentences)


def random_sentences(seed, count=12, longest=4, labels="XYZ"):
    """Rows of word, tag and label. The label often follows from the word."""
    rng = np.random.default_rng(seed)
    words = ["a", "b", "a/b", "b/a", "Élan", "x-1", "_B-1", "rare", "9"]

    def row():
        word = int(rng.integers(len(words)) * rng.random())
        label = labels[word % len(labels) if rng.random() < 0.7 else rng.integers(len(labels))]
        return words[word], "NV"[rng.integers(2)], label

    return [[row() for _ in range(1 + number % longest)] for number in range(count)]


def expand(template, rows, site):
    """A CRF++ template at one site, by plain substitution."""

    def value(macro):
        place = site + int(macro[1])
        if place < 0:
            return f"_B{place}"
        return rows[place][int(macro[2])] if place < len(rows) else f"_B+{place - len(rows) + 1}"

    return re.sub(r"%x\[(-?\d+),(\d+)\]", value, template)


def built(model_class, folder, text, templates=None, **changes):
    if templates is not None:
        changes["template"] = write(folder, "template", "\n".join(templates))
    settings = settings_of(model_class, **changes)
    data = model_class.read(write(folder, "train.txt", text), settings)
    return data, *model_class.build(data, settings)


def random_weights(model, seed=0):
    """Zero where training could never change them."""
    weights = np.random.default_rng(seed).normal(size=model.weight_count).astype(np.float32)
    for table in (model.nodes.table, getattr(model, "edges", model.nodes).table):
        is_live = np.unpackbits(table.live, 1, table.width, bitorder="little").reshape(-1)
        weights[table.first :][: len(is_live)] *= is_live
    return weights


def all_ids(examples):
    return np.arange(len(examples["offsets"]) - 1, dtype=np.int32)


def predict(model, examples, weights):
    out = np.zeros((examples["offsets"][-1], 1), np.int32)
    model.predict(examples, all_ids(examples), weights, out)
    return out


def unpack(records, weight_count):
    """Each record as (loss, dense values [channels, weights])."""
    buffer = records.buffer
    for start in records.starts():
        width, channels = buffer[start + layout.WIDTH], buffer[start + layout.CHANNELS]
        places = (layout.record_indices(buffer, start)[:, None] + np.arange(width)).reshape(-1)
        ends = layout.record_ends(buffer, start)
        repeats = np.diff(ends, prepend=0) if len(ends) else 1
        rows = [layout.record_values(buffer, start, c).reshape(-1, width) for c in range(channels)]
        dense = [np.bincount(places, r.repeat(repeats, 0).ravel(), weight_count) for r in rows]
        yield float(buffer.view(np.float32)[start + layout.LOSS]), np.array(dense)


def constraints_of(model, examples, example, weights, k_best):
    records = Records()
    model.constraints(examples, np.array([example], np.int32), weights, k_best, records)
    return [(loss, dense[0]) for loss, dense in unpack(records, model.weight_count)]


def train_perceptron(model, examples, epochs=20):
    weights = np.zeros(model.weight_count, np.float32)
    for example in np.tile(all_ids(examples), epochs):
        for _, difference in constraints_of(model, examples, example, weights, 1):
            weights += difference
    return weights
