"""Treebanks that split one text differently, against the official scorer."""

import json
import random
from collections import Counter

import pytest
from udtools import udeval

from hpcstruct import api
from tests.support import SAMPLE, call_command, corpus_path

NAMES = "Tokens Sentences Words UPOS XPOS UFeats Lemmas UAS LAS CLAS MLAS BLEX".split()  # noqa: SIM905


def tokens_of(path, sentences=120):
    """Each token is its text, its words, and whether it opens a sentence. Heads are words."""
    tokens = []
    for part in path.read_text("utf-8").strip().split("\n\n")[:sentences]:
        rows = [line.split("\t") for line in part.split("\n") if not line.startswith("#")]
        words = {row[0]: {"fields": row[1:6], "relation": row[7]} for row in rows}
        first, covered = len(tokens), 0
        for number, form, *_, head, _, _, _ in rows:
            words[number]["head"] = words.get(head)
            if "-" in number:
                low, covered = map(int, number.split("-"))
                tokens.append([form, [words[str(n)] for n in range(low, covered + 1)], False])
            elif number.isdigit() and int(number) > covered:
                tokens.append([form, [words[number]], False])
        tokens[first][2] = True
    return tokens


def spoilt(tokens, seed, rate):
    """Join, cut and expand tokens, move sentence breaks, and copy other words' fields."""
    rng, out = random.Random(seed), []
    pool = [word for _, words, _ in tokens for word in words]

    def new(form):
        like = rng.choice(pool)
        return {"fields": [form, *like["fields"][1:]], "relation": like["relation"], "head": None}

    for text, words, opens in tokens:
        kind = rng.randrange(7) if rng.random() < rate else None
        opens = not out or opens != (rng.random() < rate / (1 if opens else 10))
        cut = rng.randrange(len(text))
        if kind == 0 and out:
            out[-1][:2] = out[-1][0] + text, [new(out[-1][0] + text)]
        elif kind == 1 and out:
            out[-1][:2] = out[-1][0] + text, out[-1][1] + words
        elif kind == 2 and cut and " " not in text:
            out += [[text[:cut], [new(text[:cut])], opens], [text[cut:], [new(text[cut:])], False]]
        elif kind == 3:
            extra = new(rng.choice([text.upper(), "x"]))
            out.append([text, rng.sample([*words, extra], len(words) + 1), opens])
        elif kind == 4:
            out.append([text, [new(text)], opens])
        else:
            if kind is not None:
                like, place = rng.choice(pool), rng.randrange(1, 5)
                words[0]["fields"][place] = like["fields"][place]
                words[0]["relation"] = rng.choice([words[0], like])["relation"]
            out.append([text, words, opens])
    return out


def written(path, tokens):
    """A word whose head is not in its sentence hangs from the first such word."""
    firsts, lines = [n for n, token in enumerate(tokens) if token[2]], []
    for first, end in zip(firsts, [*firsts[1:], None], strict=True):
        own = [word for _, words, _ in tokens[first:end] for word in words]
        numbers = {id(word): number for number, word in enumerate(own, 1)}
        root = next(numbers[id(word)] for word in own if id(word["head"]) not in numbers)
        for text, words, _ in tokens[first:end]:
            if len(words) > 1:
                span = f"{numbers[id(words[0])]}-{numbers[id(words[-1])]}"
                lines.append("\t".join([span, text, *"_" * 8]))
            for word in words:
                number = numbers[id(word)]
                head = numbers.get(id(word["head"]), 0 if number == root else root)
                row = number, *word["fields"], head, word["relation"], "_", "_"
                lines.append("\t".join(map(str, row)))
        lines.append("")
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


def official(gold, predicted):
    return udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in (gold, predicted)))


@pytest.fixture
def evaluate(capsys):
    def run(*arguments):
        call_command("evaluate", *arguments, "--json")
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("name", [None, "en_ewt/dev.conllu", "cop_scriptorium/dev.conllu"])
def test_scores_equal_the_official_scorer_s(tmp_path, name):
    source = corpus_path(name) if name else SAMPLE / "train.conllu"
    for seed, rate in enumerate([0.03, 0.2, 0.6]):
        gold = written(tmp_path / "gold", spoilt(tokens_of(source), seed, rate / 2))
        predicted = written(tmp_path / "predicted", spoilt(tokens_of(source), seed + 9, rate))
        wanted, found = official(gold, predicted), api.evaluate(gold, predicted)
        keys = [key for key in NAMES if name or key != "UFeats"]
        assert found == pytest.approx({key.lower(): 100 * wanted[key].f1 for key in keys}, abs=1e-9)
        assert 0 < found["mlas"] < found["clas"] < found["words"] < 100


def test_details_and_errors_add_up_to_the_official_counts(tmp_path, evaluate):
    gold = SAMPLE / "dev.conllu"
    predicted = written(tmp_path / "predicted", spoilt(tokens_of(gold, None), 0, 0.2))
    wanted, found = official(gold, predicted), evaluate(gold, predicted, "--details", "--errors")
    kinds = Counter(error["kind"] for error in found["errors"])
    for table, kind, score in ("labels", "label", "UPOS"), ("relations", "arc", "LAS"):
        sums = [
            sum(row[k] for row in found[table].values()) for k in ("gold", "predicted", "right")
        ]
        counts = wanted[score]
        assert sums == [counts.gold_total, counts.system_total, counts.correct]
        assert kinds[kind] == counts.aligned_total - counts.correct > 0


def test_errors_of_splitting_are_shown_in_the_gold_sentence(tmp_path, evaluate):
    def treebank(name, *sentences):
        rows = (
            "".join(
                f"{n}\t{w}\t_\tX\t_\t_\t{n - 1}\tdep\t_\t_\n" for n, w in enumerate(s.split(), 1)
            )
            for s in sentences
        )
        (tmp_path / name).write_text("\n".join(rows) + "\n")
        return tmp_path / name

    gold, found = treebank("g", "I can not go", "You may"), treebank("p", "I cannot go You", "may")
    keys = "kind", "line", "words", "gold", "predicted"
    assert [tuple(map(e.get, keys)) for e in evaluate(gold, found, "--errors")["errors"]] == [
        ("words", 2, "can not", "can | not", "cannot"),
        ("arc", 4, "go", "3:dep", "?:dep"),
        ("sentence", 6, "You", "a new sentence", "the same sentence"),
        ("arc", 6, "You", "0:dep", "?:dep"),
        ("sentence", 7, "may", "the same sentence", "a new sentence"),
        ("arc", 7, "may", "1:dep", "0:dep"),
    ]


@pytest.mark.parametrize("rates", [(0.05, 0.5), (0, 0.3), (0.3, 0)])
def test_all_three_files_may_be_split_differently(tmp_path, evaluate, rates):
    gold = SAMPLE / "train.conllu"
    one, other = (
        written(tmp_path / str(n), spoilt(tokens_of(gold, None), n, rate))
        for n, rate in enumerate(rates)
    )
    against = evaluate(gold, one, "--against", other)["against"]
    first, second = official(gold, one), official(gold, other)
    assert list(against) == [key.lower() for key in NAMES if key != "UFeats"]
    for key in set(NAMES) - {"UFeats"}:
        found = against[key.lower()]
        assert found["difference"] == pytest.approx(100 * (first[key].f1 - second[key].f1))
        assert found["low"] < found["difference"] < found["high"] and found["p"] < 0.01
