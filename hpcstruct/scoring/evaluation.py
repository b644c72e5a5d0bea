"""What comparing predictions with gold data found."""

from dataclasses import dataclass, field

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.column import Column
from hpcstruct.formats.text.sentences.corpus import Corpus, counted, quoted
from hpcstruct.scoring import significance
from hpcstruct.scoring.alignment import Alignment, Spelling
from hpcstruct.scoring.chunk_notes import first_non_tag, other_outside, renamed_outside
from hpcstruct.scoring.labels import are_chunk_tags, compared_chunks
from hpcstruct.scoring.tallies import Tallies, by_sentence, f1_tally, scores_of

_FEW_EXAMPLES = 30


@dataclass(frozen=True)
class LabelPair:
    gold: Column
    predicted: Column
    alignment: Alignment
    may_be_right: Array | bool = True
    """False for a gold word that is wrong whatever its label, such as one with the wrong head."""
    has_chunks: bool = False

    @classmethod
    def of_same_words(cls, gold: Column, predicted: Column, offsets: Array) -> "LabelPair":
        alignment = Alignment.of_same_words(offsets)
        return cls(gold, predicted, alignment, has_chunks=are_chunk_tags(gold.names))

    @classmethod
    def of_numbers(cls, gold: Array, predicted: Array) -> "LabelPair":
        values = np.union1d(gold, predicted)
        names = list(map(str, values.tolist()))
        wanted, found = (Column(np.searchsorted(values, each), names) for each in (gold, predicted))
        return cls.of_same_words(wanted, found, np.array([0, len(gold)]))

    def numbered(self) -> tuple[list[str], Array, Array]:
        """The label names of both columns, and the gold and predicted labels as indices to them."""
        names = list(dict.fromkeys(self.gold.names + self.predicted.names))
        return names, self.gold.ids_in(names), self.predicted.ids_in(names)

    def tallies(self) -> Tallies:
        """`accuracy`, and `f1` if the labels are chunk tags."""
        accuracy = self.alignment.tally(self.alignment.agree(self.gold, self.predicted))
        return {"accuracy": accuracy} | ({"f1": self.chunk_tally()} if self.has_chunks else {})

    def chunk_tally(self, is_strict: bool = False) -> Array:
        offsets = self.alignment.offsets
        _, kinds = compared_chunks(self.gold, self.predicted, offsets, is_strict)
        gold, predicted, right = (by_sentence(each >= 0, offsets) for each in kinds)
        return f1_tally(right, gold, predicted)


@dataclass
class Evaluation:
    """`subject` says what was compared, and `notes` why a score is left out."""

    subject: str
    tallies: Tallies = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    identical: list[str] = field(default_factory=list)
    """The scores of columns that are the same in both files, and so were probably copied."""
    column: str | None = None
    """The gold column that `accuracy` is of, if the format offers a choice."""
    labels: LabelPair | None = None
    relations: LabelPair | None = None
    """The relations that `las` compared."""
    corpora: tuple[Corpus, Corpus] | None = None
    """The gold and the predicted sentences; None for grids and lists."""
    words: str | None = None
    """The gold column that has the words, if there is one."""
    spellings: tuple[Spelling, Spelling] | None = None
    """Those of two treebanks that split their text differently."""
    against: dict[str, dict[str, float]] | None = None

    @property
    def scores(self) -> dict[str, float]:
        return scores_of(self.tallies)

    def compare_labels(self, gold: Column, predicted: Column) -> None:
        """Score the labels, and say why if they look like chunk tags but get no F1."""
        assert self.corpora is not None
        data, answers = self.corpora
        self.labels = LabelPair.of_same_words(gold, predicted, data.offsets)
        self.tallies |= self.labels.tallies()
        if outside := other_outside(gold):
            site = int(np.argmax(gold.ids_in([outside]) == 0))
            cause = f"the label {quoted(outside)} is read as O in chunk F1"
            self.notes.append(str(data.refusal(site, cause, "Write O outside chunks")))
            gold, predicted = renamed_outside(gold, outside), renamed_outside(predicted, outside)
            self.labels = LabelPair.of_same_words(gold, predicted, data.offsets)
            self.tallies["f1"] = self.labels.chunk_tally()
        if "f1" in self.tallies:
            note = first_non_tag(answers, predicted, "F1 counts it as O")
        elif len(gold.names) == 1 and are_chunk_tags(predicted.names):
            note = f"There is no chunk F1: {data.path} has no chunks."
        else:
            note = first_non_tag(data, gold, "there is no chunk F1")
        self.notes += [note] if note else []

    def add_strict_f1(self, gold_name: str) -> None:
        """The F1 of well-formed chunks."""
        if self.labels is None or not self.labels.has_chunks:
            cause = "the labels are not chunk tags such as B-NP"
            raise bad_file(gold_name, cause, "Leave out --strict, or check --label")
        gold, offsets = self.labels.gold, self.labels.alignment.offsets
        total, well_formed = (
            np.count_nonzero(compared_chunks(gold, gold, offsets, is_strict)[1][0] >= 0)
            for is_strict in (False, True)
        )
        if 2 * well_formed < total:
            cause = "most chunks do not open with B, as in IOB1, so ill-formed ones cannot be told"
            remedy = "Leave out --strict, or convert the tags to IOB2"
            raise bad_file(gold_name, f"{cause} apart", remedy)
        if ill_formed := int(total - well_formed):
            self.notes.append(
                f"strict_f1 leaves out {counted(ill_formed, 'ill-formed gold chunk')}."
            )
        self.tallies["strict_f1"] = self.labels.chunk_tally(is_strict=True)
        self.identical += ["strict_f1"] if "f1" in self.identical else []

    def compare_with(self, other: "Evaluation") -> None:
        """Fill in `against` from another system's evaluation on the same gold data."""
        examples = len(next(iter(self.tallies.values())))
        if examples < 2:
            raise InputError(
                "--against resamples sentences or grids, and the gold data has only one. Give more."
            )
        self.against = significance.compare(self.tallies, other.tallies)
        self.notes += [f"--against: {note}" for note in other.notes if note not in self.notes]
        if copied := [name for name in other.identical if name not in self.identical]:
            self.notes.append(f"--against: that file is identical to gold in {', '.join(copied)}.")
        if examples < _FEW_EXAMPLES:
            self.notes.append(f"With {examples} examples the intervals are too narrow; rely on p.")
