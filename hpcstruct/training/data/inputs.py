"""What rank 0 finds out about a job's data, and whether that goes to memory or to a store."""

import contextlib
import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hpcstruct import __version__
from hpcstruct.core import notes
from hpcstruct.core.errors import InputError
from hpcstruct.core.options import flag_of
from hpcstruct.core.shuffle import held_out
from hpcstruct.core.types import Tree
from hpcstruct.formats.arrays import array_format
from hpcstruct.formats.base import Dataset
from hpcstruct.formats.text.reading import Layout
from hpcstruct.formats.text.scanning.decoding import name_of
from hpcstruct.formats.text.sentences.corpus import Corpus, counted
from hpcstruct.formats.text.sentences.digests import DIGEST_PREFIX
from hpcstruct.models.abilities import StagedModel, class_with
from hpcstruct.models.blocks import BlockModel
from hpcstruct.runs.folder import RUN_FILES
from hpcstruct.runs.progress import Progress
from hpcstruct.store import sources
from hpcstruct.store.blocks import Division, too_few_to_share
from hpcstruct.store.corpus import Recipe, undamaged
from hpcstruct.store.sources import Sample, Source
from hpcstruct.training import identity
from hpcstruct.training.data import splits, warm_start
from hpcstruct.training.data.dense_selection import with_kept_features
from hpcstruct.training.history import DEV_IS_TRAINING
from hpcstruct.training.job.job import Job, sized_for
from hpcstruct.training.sizing.estimate import Loading

KEYS = ("train", "dev")
STORE_FROM_WORDS = 600_000
"""A smaller corpus is quicker to load in memory."""
KEPT_FROM_WORDS = 5_000_000
STORE_FOLDER = "encoded"
STORE_VERSION = 2

_BLOCKS = 16
_SLACK = 1.25
"""A part is cut in two only if it is this much larger than was expected."""
_FEWEST_WORDS, _MOST_WORDS, _MOST_ENTRIES, _MOST_CHARACTERS = 32_000, 256_000, 10_000_000, 1 << 24
_NOT_ENCODED = (
    "--encoded is not used, and the data is read into memory. That holds for pipes, arrays, "
    "images, and a run that an earlier release began in memory."
)
_TABLE_CHARACTERS = 6.0
"""A table in memory is divided like a file with so many characters a word."""
_SAMPLED_WORDS = 20_000
_STORE_NAME = re.compile("[0-9a-f]{24}")


@dataclass
class Inputs:
    """Making it reads no more than the start of a file. `checkpoint` is None for a new run."""

    job: Job
    checkpoint: Tree | None
    in_memory: Mapping[str, Dataset]
    """The `train` and `dev` data that come from no file."""
    progress: Progress
    checked: Tree | None = None
    """The fingerprints, if a workflow has read, divided and checked the data."""
    train: Any = None
    dev: Any = None
    """As far as they are in memory."""
    fingerprints: Tree = field(default_factory=dict)
    reading: Tree = field(default_factory=dict)
    """The settings of `choose_reading`."""
    encodings: tuple[Tree, str] | None = None
    """As a `Caller` has them."""

    def __post_init__(self) -> None:
        job, self.old_model = warm_start.inherit(self.job)
        if self.checkpoint is not None:
            announced, job = job.learner_class, identity.continued(job, self.checkpoint)
            if job.learner_class is not announced:
                self.progress.say(f"learner: {job.learner_class.name}, with which this run began")
        self.job, settings = job, job.settings
        if self.checked is not None:
            pass
        elif settings["dev_share"]:
            if not issubclass(job.model_class, StagedModel):
                class_with(BlockModel, job.model_class, "--dev-share")
            if settings["dev"] is not None:
                raise InputError("--dev-share and --dev both give dev data. Remove one of them.")
        elif settings["patience"] and settings["dev"] is None:
            notes.warn("--patience does nothing without --dev, so all epochs will run")
        named = [key for key in KEYS if key not in self.in_memory and settings[key] is not None]
        self.files = self._files(named)
        self._samples: dict[str, Sample] = {}
        self._released: dict[str, str] = {}
        self.in_memory = {key: self._extracted(key, [each]) for key, each in self.in_memory.items()}

    def sample(self, key: str) -> Sample:
        if key not in self._samples:
            how = self.job.settings["format"], self.job.settings["encoding"]
            self._samples[key] = Sample(self.files[key], *how)
        return self._samples[key]

    def is_text(self, key: str) -> bool:
        """Whether the key names text files that can be read in any order."""
        files, format = self.files.get(key), self.job.settings["format"]
        if not files or not issubclass(self.job.model_class, BlockModel):
            return False
        return sources.can_reread(files) and format != "arrays" and not array_format(files[0])

    def recipe(self) -> Recipe | None:
        """None if the corpus is to be kept in memory, as one block."""
        settings, table = self.job.settings, self.in_memory.get("train")
        keys = [key for key in KEYS if self.is_text(key) and not self._stays_in_memory(key)]
        if self._is_table(table) and not self._stays_in_memory("train"):
            keys.insert(0, "train")
        if settings.get("encoder"):  # Its vectors have a store of their own.
            return None
        if "train" not in keys or settings["select_features"]:
            if settings["encoded"] is not None:
                notes.warn(_NOT_ENCODED)
            return None
        if settings["encoded"] is None and settings["out"] is None:
            return None
        words = sum(sum(lengths) / each for lengths, each in map(self._lengths, keys))
        if settings["encoded"] is None and words < STORE_FROM_WORDS:
            return None
        divisions = {key: self._division(key) for key in keys}
        stamps = sources.stamps([path for key in keys for path in self.files.get(key, [])])
        home, is_private = settings["encoded"], settings["encoded"] is None
        name = self._store_name(divisions, stamps)
        return Recipe(
            undamaged(Path(home or Path(settings["out"], STORE_FOLDER), name)),
            divisions,
            stamps,
            class_with(BlockModel, self.job.model_class, "--encoded"),
            settings | self.reading,
            is_private,
            is_private and divisions["train"].total_words < KEPT_FROM_WORDS,
        )

    def loading(self, recipe: Recipe | None) -> Loading:
        """Data that is in memory already, or cannot be sampled, counts as nothing."""
        if recipe is not None:
            each = recipe.divisions["train"]
            words = min(each.words / _SLACK, each.total_words)
            return Loading(words, words * each.characters / each.words, each.entries, True)
        if not self.is_text("train"):
            return Loading()
        sample, model = self.sample("train"), class_with(BlockModel, self.job.model_class, "")
        characters = sum(sample.characters())
        with notes.withheld():
            old: Any = self.old_model and self.old_model.model
            reading = self.reading or model.choose_reading(sample.data, self.job.settings, old)
        entries = model.entries_per_site(sample.data, self.job.settings | reading)
        return Loading(characters / sample.characters_per_word, characters, entries)

    def read(self, stored: Tree) -> None:
        """Read what is not among the `stored` fingerprints, and compare all with the checkpoint."""
        job, data, found = self.job, dict(self.in_memory), dict(stored)
        if self.checked is not None:
            self.train = None if "train" in stored else data["train"]
            self.dev, self.fingerprints = data.get("dev"), self.checked
            if self.train is not None and self.old_model is None:
                self.job = with_kept_features(job, self.train, self.checkpoint, self.progress)
            if self.checkpoint is None:
                self.job = sized_for(self.job, len(data["train"]))
            return
        for key in KEYS:
            if key in stored:
                data.pop(key, None)
            elif key in self.files:
                data[key] = self._read(key)
            self.train = data.get("train")
            if key in data:
                found[key] = self._fingerprint(key, data[key])
            if key in found:
                place = f"{self._place(key)}: " if key in self.files else ""
                size, left_out = found[key]["description"], found[key].get("left_out")
                rest = (
                    f"; {counted(left_out, 'word')} without an answer left out" if left_out else ""
                )
                self.progress.say(f"{key}: {place}{size}{rest}")
        if job.settings["out"] is not None:
            self.fingerprints = found | identity.file_fingerprints(job)
        if self.old_model is not None:
            self.fingerprints["warm_start"] = warm_start.fingerprint(self.old_model)
        if self.checkpoint is not None:
            identity.refuse_changed_inputs(job, self.fingerprints, self.checkpoint)
        self.dev = data.get("dev")
        if self.train is not None and job.settings["dev_share"]:
            self._hold_out(job.settings["dev_share"])
        if self.train is not None and self.old_model is None:
            self.job = with_kept_features(job, self.train, self.checkpoint, self.progress)
        self._mark_training_scores(data, found)
        if self.checkpoint is None:
            examples = len(data["train"]) if "train" in data else stored["train"]["examples"]
            self.job = sized_for(self.job, examples)

    def source(self, key: str) -> Source:
        if isinstance(table := self.in_memory.get(key), Corpus):
            return replace(self._source_like(table, []), table=table)
        return self._source_like(self.sample(key).data, self.files[key], self.sample(key).layout)

    def _source_like(self, data: Any, files: list[str], layout: Layout | None = None) -> Source:
        """The training data's start, which is seen first, decides how all data is read."""
        job = self.job
        model = class_with(BlockModel, job.model_class, "Joining files")
        if not self.reading:
            old: Any = self.old_model and self.old_model.model
            first = self.sample("train").data if self.is_text("train") else self.train or data
            self.reading = model.choose_reading(first, job.settings, old)
        settings = job.settings | self.reading
        columns, blanks = model.columns_read(data, settings), model.blanks(data, settings)
        width = len(data.columns) if data.format == "columns" else None
        how = data.format, job.settings["encoding"], columns, model.learns_trees, width
        return Source(files, *how, data.schema.aliases if width else {}, layout, blanks)

    def remove_stores(self, but: Path | None) -> None:
        """Remove the encoded corpora under --out."""
        home = Path(self.job.settings["out"], STORE_FOLDER)
        for folder in home.glob("*"):
            if folder != but and _STORE_NAME.fullmatch(folder.name):
                shutil.rmtree(folder, ignore_errors=True)
        if home.is_dir() and not any(home.iterdir()):
            home.rmdir()

    def _files(self, keys: list[str]) -> dict[str, list[str]]:
        model, given = self.job.model_class, {key: self.job.settings[key] for key in keys}
        names = {key: [each] if isinstance(each, str) else each for key, each in given.items()}
        if issubclass(model, BlockModel | StagedModel):
            return splits.files_apart(names, self._is_output, self.progress)
        for key in keys:
            if not isinstance(given[key], str):
                class_with(BlockModel, model, f"{flag_of(key)} with several paths")
        return names

    def _mark_training_scores(self, data: Mapping[str, Dataset], found: Tree) -> None:
        """Scores on data that is trained on must not pass for dev scores."""
        shared = splits.shared_files(self.files.get("dev", []), self.files.get("train", []))
        if found.keys() >= set(KEYS) and "digest" in found["train"] and "digest" in found["dev"]:
            is_same = found["train"]["digest"] == found["dev"]["digest"]
        else:
            is_same = data.keys() >= set(KEYS) and _are_same(data["train"], data["dev"])
        if shared or is_same:
            notes.warn(
                f"{shared[0] if shared else 'The dev data'} is trained on too, so its scores are "
                "training scores. To measure accuracy, give --dev other data or use --dev-share."
            )
            self.job = replace(self.job, settings=self.job.settings | {DEV_IS_TRAINING: True})

    def _is_output(self, name: str) -> bool:
        """Whether this job writes the file, which a folder of data may then hold."""
        path = Path(name)
        if path.name in RUN_FILES and (out := self.job.settings["out"]) is not None:
            return path.parent.resolve() == Path(out).resolve()
        folders = [each.name for each in path.parents[:2]]
        return path.suffix in (".npy", ".h5") and any(map(_STORE_NAME.fullmatch, folders))

    def _place(self, key: str) -> str:
        files, names = self.files[key], self.job.settings[key]
        if len(files) == 1:
            return name_of(files[0])
        return f"{names if isinstance(names, str) else names[0] + ' ...'} ({len(files):,} files)"

    def _is_table(self, data: Any) -> bool:
        """Whether the data is sentences that a model takes block by block."""
        is_text = isinstance(data, Corpus) and data.format != "arrays"
        return is_text and issubclass(self.job.model_class, BlockModel)

    def _stays_in_memory(self, key: str) -> bool:
        """Whether an earlier release began the run so. Only then can its features be rebuilt."""
        saved = (self.checkpoint or {}).get("fingerprints", {}).get(key, {})
        return saved.get("is_released") or not saved.get("digest", DIGEST_PREFIX).startswith(
            DIGEST_PREFIX
        )

    def _read(self, key: str) -> Any:
        if not self.is_text(key) or self._stays_in_memory(key):
            parts = [self.job.model_class.read(each, self.job.settings) for each in self.files[key]]
            return self._extracted(key, parts)
        if not len(data := (source := self.source(key)).whole()):
            raise source.no_answers()
        return data

    def _extracted(self, key: str, parts: list[Any]) -> Any:
        """What a `Source` would give, for data that is read already."""
        if not self._is_table(first := parts[0]):
            return Corpus.joined(parts)
        if self._stays_in_memory(key) and first.original is not None:
            self._released[key] = first.fingerprint()
        source = self._source_like(first, [first.path])
        if not len(data := Corpus.joined(list(map(source.extract, parts)))):
            raise source.no_answers()
        return data

    def _fingerprint(self, key: str, data: Any) -> Tree:
        """A checkpoint with the digest of the whole file gets today's, if the file is the same."""
        found = {"description": data.describe(), "left_out": getattr(data, "left_out", 0)}
        if self.job.settings["out"] is not None:
            found["digest"] = data.fingerprint()
        if self.checkpoint is not None and key in self._released:
            found["is_released"] = True
            if self.checkpoint["fingerprints"][key]["digest"] == self._released[key]:
                self.checkpoint["fingerprints"][key] = found
        return found

    def _hold_out(self, share: float) -> None:
        whole = self.train
        is_dev = held_out(0, len(whole), share)
        if is_dev.all() or not is_dev.any():
            raise too_few_to_share(whole.path, len(whole), share)
        self.train, self.dev = whole.taken(~is_dev), whole.taken(is_dev)
        self.progress.say(f"dev: {self.dev.describe()}, held out of train")

    def _lengths(self, key: str) -> tuple[list[float], float]:
        """Roughly each file's characters, and those of a word."""
        if isinstance(table := self.in_memory.get(key), Corpus):
            return [_TABLE_CHARACTERS * table.offsets[-1]], _TABLE_CHARACTERS
        return self.sample(key).characters(), self.sample(key).characters_per_word

    def _division(self, key: str) -> Division:
        (lengths, per_word), source = self._lengths(key), self.source(key)
        model, table = class_with(BlockModel, self.job.model_class, "--encoded"), source.table
        start = table.taken(table.offsets[:-1] < _SAMPLED_WORDS) if table else self.sample(key).data
        entries = model.entries_per_site(start, self.job.settings | self.reading)
        most = min(_MOST_WORDS, _MOST_ENTRIES / max(entries, 1), _MOST_CHARACTERS / per_word)
        words = sum(lengths) / per_word
        size = min(max(words / _BLOCKS, _FEWEST_WORDS), most)
        parts = source.parts(lengths, size * per_word)
        return Division(source, parts, _SLACK * size * per_word, _SLACK * size, words, entries)

    def _store_name(self, divisions: dict[str, Division], stamps: list[Any]) -> str:
        job = self.job
        facts = [
            stamps,
            [each.source.table.fingerprint() for each in divisions.values() if each.source.table],
            [(len(each.source.files), each.source.format) for each in divisions.values()],
            job.settings["encoding"],
        ]
        return self.encoding_name(facts)

    def encoding_name(self, data: Any) -> str:
        """A digest of all that the encoding of this `data` depends on."""
        job, model = self.job, class_with(BlockModel, self.job.model_class, "--encoded")
        names = {each.name for each in model.options if each.kind is not Path} | {"kept_features"}
        names = (names - model.search_state(job.settings).keys()) | {"model", "dev_share"}
        facts = [
            (__version__, STORE_VERSION),
            {name: job.settings.get(name) for name in sorted(names)},
            self.reading,
            self.old_model and warm_start.fingerprint(self.old_model),
            data,
        ]
        text = json.dumps(facts, default=lambda array: hashlib.sha256(array.tobytes()).hexdigest())
        return hashlib.sha256(text.encode()).hexdigest()[:24]


def _are_same(one: Dataset, other: Dataset) -> bool:
    """Whether they are copies. A program's own examples need not have a fingerprint."""
    with contextlib.suppress(InputError):
        return len(one) == len(other) and one.fingerprint() == other.fingerprint()
    return False
