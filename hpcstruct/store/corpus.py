"""One encoded corpus: reading its files, surveying and encoding them, and opening the result.

Its folder is named by a digest of everything that the encoding depends on. It is complete once
it has `index.h5`, which holds the model's structure and the arrays' checksums. Until then, the
folder `scratch` holds the work done so far. Other jobs may have mapped a complete store, so it is
never changed: a damaged one is marked, and another folder takes its place.
"""

import contextlib
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcstruct.core.errors import HpcstructError, InputError, Stopped, bad_file
from hpcstruct.core.types import Examples, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import Corpus, describe_size
from hpcstruct.formats.text.sentences.packing import packed, unpacked
from hpcstruct.models.base import data_facts
from hpcstruct.models.blocks import BlockModel
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.store import sources
from hpcstruct.store.blocks import Block, Division, StoredBlocks, fingerprint, read_blocks
from hpcstruct.store.dealing import Dealer
from hpcstruct.store.lease import Lease
from hpcstruct.store.paging import MappedExamples
from hpcstruct.store.scratch import Scratch
from hpcstruct.store.writing import write_examples

_INDEX, _DAMAGED = "index", "damaged"
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Recipe:
    """What to encode, how, and where. Rank 0 works it out, and every rank gets a copy."""

    folder: Path
    divisions: dict[str, Division]
    """`train`, and `dev` if that is in files."""
    stamps: list[tuple[object, ...]]
    model_class: type[BlockModel]
    settings: Settings
    """The job's, with those of `choose_reading`."""
    is_private: bool
    """Whether the folder lies in the run's own, so that no other job uses it."""
    is_temporary: bool
    """Whether it is quick enough to make again that a finished run removes it."""

    @property
    def files(self) -> list[str]:
        return [path for each in self.divisions.values() for path in each.source.files]


def undamaged(folder: Path) -> Path:
    """The folder, or the first of its successors that is not marked as damaged."""
    while os.path.exists(folder / _DAMAGED):
        name = hashlib.sha256(folder.name.encode()).hexdigest()
        folder = folder.with_name(name[: len(folder.name)])
    return folder


class CorpusStore:
    """Every method is collective, unless its docstring says otherwise."""

    def __init__(self, recipe: Recipe, team: Team, stop: StopRequest, progress: Progress) -> None:
        self.recipe, self._team, self._folder = recipe, team, recipe.folder
        self._dealer = Dealer(team, stop, progress, recipe.folder.parent)
        self._lease = Lease(self._folder / "scratch", team.broadcast(secrets.token_hex(8)))
        self._kept, self._scratch = Scratch(self._folder), Scratch(self._lease.folder)
        self._blocks: dict[str, list[Block]] = {}
        self._index: Tree | None = None
        self.is_complete = False

    def is_reachable(self) -> bool:
        """Whether every node sees rank 0's folder, and not just one of that name, and the data."""
        team = self._team
        if team.broadcast(self.has_index()):  # It may be read-only, and any whole copy will do.
            is_seen = os.access(self._folder / f"{_INDEX}.h5", os.R_OK)
        else:
            with self._dealer.in_step():
                if team.is_root:
                    self._folder.mkdir(parents=True, exist_ok=True)
            is_seen = team.sees(self._folder)
        for place in (0, -1) if self.recipe.files else ():
            path, size = self.recipe.files[place], self.recipe.stamps[place][1]
            is_seen = is_seen and os.access(path, os.R_OK) and os.path.getsize(path) == size
        return all(team.gather_to_all(is_seen))

    def read(self) -> Tree:
        """The files' fingerprints by job key, from a complete store or else from reading them."""
        while True:
            with self._unless_lease_is_lost():
                return self._read()

    def _read(self) -> Tree:
        team = self._team
        self._index = team.on_root(self._wait_for_turn)
        self.is_complete = team.broadcast(self._index is not None)
        if self.is_complete:
            return team.broadcast(self._index["fingerprints"] if self._index else {})
        self._fingerprints = {}
        for key, division in self.recipe.divisions.items():
            self._blocks[key] = read_blocks(key, division, self._scratch, self._dealer)
            self._fingerprints[key] = fingerprint(self._blocks[key], division.source.format)
        team.on_root(self._refuse_changed_files)
        return self._fingerprints

    def encode(
        self,
        old: Tree | None,
        check_features: Callable[[int], object],
        check: Callable[[BlockModel, Examples, int], None],
    ) -> None:
        """Complete the store. `old` is rank 0's model to grow, as its `structure` and `weights`.

        Two functions may refuse the job. `check_features` gets the number of features once they
        are counted. `check` then gets the model, a block's examples and the number of sites.
        """
        while not self.is_complete:
            with self._unless_lease_is_lost():
                return self._encode(old, check_features, check)
            self.read()

    def _encode(
        self,
        old: Tree | None,
        check_features: Callable[[int], object],
        check: Callable[[BlockModel, Examples, int], None],
    ) -> None:
        team, dealer, settings = self._team, self._dealer, self.recipe.settings
        with team.memory_scope():
            old = team.share(old) if team.broadcast(old is not None) else None
            with dealer.in_step():
                blocks, start = self._divided(), None
                blocks["train"].check_features = check_features
                if old is None:
                    model, encode = self.recipe.model_class.survey(blocks["train"], settings)
                else:
                    grown = self.recipe.model_class(old["structure"]).survey_growth
                    model, encode, start = grown(old["weights"], blocks["train"], settings)

            def encode_train(number: int) -> Examples:
                examples = encode(blocks["train"][number])
                if number == 0:
                    check(model, examples, blocks["train"].site_count)
                return examples | {"costs": model.costs(examples)}

            def encode_dev(number: int) -> Examples:
                self._kept.put_tree(f"dev.{number}", packed(data := blocks["dev"][number]))
                return model.encode(data)

            index: Tree = {"fingerprints": self._fingerprints, "arrays": {}, "sizes": {}}
            for key, work in (("train", encode_train), ("dev", encode_dev))[: len(blocks)]:
                each, format = blocks[key], self.recipe.divisions["train"].source.format
                index["arrays"][key] = write_examples(
                    key, len(each), work, self._folder, self._scratch, dealer
                )
                index["sizes"][key] = describe_size(format, each.example_count, each.site_count)
            if "dev" in blocks:
                index["dev_blocks"] = blocks["dev"].map(len, "counting dev")
            with dealer.in_step():
                if team.is_root:
                    self._complete(index | {"structure": model.state, "start": start}, model)
        self.is_complete = True

    def take_index(self) -> Tree:
        """Rank 0 alone calls it, once."""
        index, self._index = self._index or self._kept_tree(_INDEX), None
        return index

    def mapped(self, key: str, arrays: Tree, team: Team | None = None) -> MappedExamples:
        window = self.recipe.settings["shuffle_window"]
        return MappedExamples(
            (self._folder, key), arrays, window, team or self._team, self._damaged
        )

    def dev_block(self, number: int) -> Corpus:
        """Not collective."""
        return unpacked(self._kept_tree(f"dev.{number}"))

    def has_index(self) -> bool:
        """Not collective."""
        return (self._folder / f"{_INDEX}.h5").exists()

    def held_bytes(self) -> int:
        """The room that it takes so far. Not collective."""
        with contextlib.suppress(OSError):
            return sum(path.stat().st_size for path in self._folder.rglob("*"))
        return 0

    def release(self) -> None:
        """Let another job go on with the encoding. Not collective."""
        self._lease.release()

    @contextlib.contextmanager
    def _unless_lease_is_lost(self) -> Iterator[None]:
        """Suppress the failure of a job whose scratch files were taken while it was suspended."""
        try:
            yield
        except (InputError, Stopped):
            raise
        except HpcstructError as error:
            if not (error.is_shared and self._team.broadcast(self._lease.is_lost())):
                raise
            self._dealer.progress.say("Another job took over the encoding while this one paused.")
            self.release()

    def _wait_for_turn(self) -> Tree | None:
        """The index, or None once this job may encode."""
        has_said = False
        with self._dealer.writing():
            while not self.has_index():
                if self._lease.take(by_force=self.recipe.is_private):
                    if self.has_index():
                        self._lease.remove()
                        break
                    for each in (self._scratch, self._kept):
                        each.discard(".*.partial")
                    return None
                if self._lease.holder and not has_said:
                    self._dealer.progress.say(
                        f"Waiting while {self._lease.holder} encodes the data."
                    )
                    has_said = True
                self._dealer.heed_stop()
                time.sleep(_POLL_SECONDS)
        return self._kept_tree(_INDEX)

    def _kept_tree(self, name: str) -> Tree:
        with self._dealer.writing():
            if (tree := self._kept.get_tree(name)) is None:
                raise self._damaged(self._folder / f"{name}.h5")
        return tree

    def _refuse_changed_files(self) -> None:
        files = self.recipe.files
        for path, before, now in zip(files, self.recipe.stamps, sources.stamps(files), strict=True):
            if before != now:
                shutil.rmtree(self._folder, ignore_errors=True)
                raise bad_file(path, "it changed while it was read", "Train once it is complete")

    def _divided(self) -> dict[str, StoredBlocks]:
        share, tools = self.recipe.settings["dev_share"], (self._scratch, self._dealer)
        read = {key: (d.source.path, self._blocks[key]) for key, d in self.recipe.divisions.items()}
        divided = {key: StoredBlocks(*each, *tools, share) for key, each in read.items()}
        return divided | (
            {"dev": StoredBlocks(*read["train"], *tools, share, True)} if share else {}
        )

    def _complete(self, index: Tree, model: BlockModel) -> None:
        examples = self.mapped("train", index["arrays"]["train"], Team()).examples
        self._kept.put_tree(_INDEX, index | data_facts(model, examples), is_synced=True)
        self._lease.remove()

    def _damaged(self, path: Path) -> HpcstructError:
        with contextlib.suppress(OSError):
            (self._folder / _DAMAGED).touch()
        return HpcstructError(
            f"{path}: the encoded corpus is damaged. The same command encodes it into a new "
            f"folder, and goes on from the last checkpoint. Delete {self._folder} once no job runs."
        )
