"""A corpus project: documents, entities, correcting, confidence and adapting."""

import json
import re

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from tests.api.samples import fields
from tests.models.pipeline.samples import CASES, QUICK, assert_valid, case, parsed, rows, shown
from tests.models.sequences.samples import write
from tests.support import SAMPLE, call_command, corpus_path, run_command

TEXT = "The baker doesn't sleep. We missed the last train to Leeds."
DEV = SAMPLE / "dev.conllu"


def predicted(model, path, folder, *flags):
    assert call_command("predict", model, path, "-o", folder / "out", *flags) == 0
    return (folder / "out").read_text("utf-8")


def entity_tags(sentence):
    return ["B-NAME" if word["upos"] == "PROPN" else "O" for word in sentence]


@pytest.fixture(scope="module")
def entity_file(tmp_path_factory):
    """Its tokens are not the treebank's: marks cling to the words."""
    lines = []
    for sentence in fields("train"):
        words, tags = [word["form"] for word in sentence], entity_tags(sentence)
        words[-2:] = ["".join(words[-2:])] if tags[-2] == "O" else words[-2:]
        lines += [*map(" ".join, zip(words, tags, strict=False)), ""]
    return write(tmp_path_factory.mktemp("entities"), "entities.txt", "\n".join(lines))


@pytest.fixture(scope="module")
def with_entities(entity_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    api.train(**QUICK, entities=entity_file, recogniser={"dev": entity_file, "epochs": 10}, out=out)
    return out


def test_a_folder_s_documents_keep_their_names_and_join_into_a_valid_treebank(run, tmp_path):
    (texts := tmp_path / "texts/sub").mkdir(parents=True)
    for name, text in {
        "a.txt": TEXT,
        "sub/my b.txt": "Hello",
        "sub/c.jsonl": case("documents.jsonl"),
    }.items():
        write(texts.parent, name, text)
    call_command("predict", run, texts.parent, "-o", tmp_path / "out", "--offsets")
    outputs = sorted(tmp_path.glob("out/[!.]*/*")) + sorted(tmp_path.glob("out/*.conllu"))
    assert [path.name for path in outputs] == ["c.conllu", "my b.conllu", "a.conllu"]
    whole = "".join(path.read_text() for path in outputs)
    assert re.findall("newdoc id = (.*)", whole) == ["memo-1", "memo-2", "sub/my%20b", "a"]
    assert whole.count("TokenRange=0:") == 4
    assert_valid(write(tmp_path, "whole.conllu", whole))


def test_records_keep_their_fields_and_a_bad_one_stops_no_other_on_any_ranks(run, tmp_path):
    good = [{"n": n % 700, "body": f"{TEXT} " * 6, "text": "a\nb", "tags": [1]} for n in range(800)]
    lines = [json.dumps(each).encode() for each in good]
    lines[0:0], lines[400:400] = [b"{broken"], [b'{"body": 3}', b'{"body": "caf\xe9"}']
    (path := tmp_path / "in.jsonl").write_bytes(b"\n".join(lines))
    for ranks in (None, 2):
        flags = "--text-key", "body", "--id-key", "n", "-o", tmp_path / f"out{ranks}"
        done = run_command("predict", run, path, *flags, ranks=ranks)
        assert done.returncode == 2
        assert re.findall(r"line (\d+)", done.stderr) == ["1", "401", "402"]
    output = (tmp_path / "out2").read_text()
    assert output == (tmp_path / "outNone").read_text()
    assert output.count('# document_text = "a\\nb"\n# tags = [1]\n') == 800
    ids = re.findall("sent_id = (.*)", output)
    assert len(set(ids)) == len(ids) >= 800


def test_lines_are_sentences_and_tokenised_text_may_have_multiword_tokens(run, tmp_path):
    output = predicted(run, CASES / "lines.txt", tmp_path, "--format", "lines")
    assert re.findall("# text = (.*)", output) == case("lines.txt").splitlines()
    assert "\ttwice\t" in output
    path = write(tmp_path, "tokens", "He doesn't sleep . We left.\n")
    output = predicted(run, path, tmp_path, "--format", "text", "--split-multiwords")
    assert [row[1] for row in rows(output)] == ["He", "does", "n't", "sleep", ".", "We", "left."]
    assert_valid(tmp_path / "out")


def test_one_model_gives_trees_and_entities_with_their_places(with_entities, tmp_path):
    path = write(tmp_path, "in.jsonl", json.dumps({"id": "d", "text": TEXT}))
    output = predicted(with_entities, path, tmp_path)
    assert [row[1] for row in rows(output) if "NE=B-NAME" in row[9]] == ["Leeds"]
    assert_valid(tmp_path / "out")
    line = json.loads(predicted(with_entities, path, tmp_path, "--spans").splitlines()[1])
    (span,) = line["spans"]
    assert (line["doc_id"], line["sent_id"], TEXT[span["start"] : span["end"]]) == (
        "d",
        "d-2",
        "Leeds",
    )


def test_entities_may_be_a_key_of_the_treebank(tmp_path):
    def marked(part):
        text = (SAMPLE / f"{part}.conllu").read_text()
        return write(
            tmp_path,
            part,
            re.sub(
                r"(\tPROPN\t.*\t)(.*)",
                lambda m: f"{m[1]}{m[2]}|name=B-X".replace("\t_|", "\t"),
                text,
            ),
        )

    model = api.train(**QUICK, train=marked("train"), dev=marked("dev"), entities="misc:name")
    assert shown(model.annotate(TEXT), "entity")[1] == "O O O O O O B-X O"
    assert model.score(tmp_path / "train")["entities"] > 90


def test_a_recogniser_of_columns_takes_conllu_and_its_token_ranges(run, entity_file, tmp_path):
    api.train(model="chain", train=entity_file, out=tmp_path / "chain", progress="none")
    conllu = predicted(run, write(tmp_path, "text", TEXT), tmp_path, "--format", "raw", "--offsets")
    path = write(tmp_path, "in.conllu", "# newdoc id = d\n" + conllu)
    line = json.loads(predicted(tmp_path / "chain", path, tmp_path, "--spans").splitlines()[1])
    assert (line["doc_id"], [TEXT[s["start"] : s["end"]] for s in line["spans"]]) == (
        "d",
        ["Leeds"],
    )


def test_given_tags_are_kept_and_the_rest_fits_them(run, tmp_path):
    found = rows(predicted(run, CASES / "gold_tags.conllu", tmp_path, "--keep-labels"))
    assert [row[3:5] for row in found] == [["VERB", "VB"], ["NOUN", "NNS"]]
    bare = write(tmp_path, "in.conllu", re.sub(r"\t(VB|NNS)\t", "\t_\t", case("gold_tags.conllu")))
    found = rows(predicted(run, bare, tmp_path, "--keep-labels"))
    assert [row[4][:2] for row in found] == ["VB", "NN"]


@pytest.mark.parametrize("seed", range(3))
def test_any_few_cells_are_kept_in_a_valid_tree(run, tmp_path, seed):
    """The kept heads are those of random trees, so they cross and lie beyond the parser's reach."""
    random, lines = np.random.default_rng(seed), []
    for number, sentence in enumerate(fields("dev")):
        order = random.permutation(len(sentence)) + 1
        heads = {word: random.choice(order[:n]) if n else 0 for n, word in enumerate(order)}
        lines += [f"# sent_id = {number}", "# text = " + " ".join(w["form"] for w in sentence)]
        for n, word in enumerate(sentence, 1):
            relation = random.choice(["obl", "vocative", "orphan"]) if heads[n] else "root"
            cells = ["mine", "NOUN", "NEW", "_", heads[n], relation]
            cells = [str(cell) if random.random() < 0.3 else "_" for cell in cells]
            lines.append("\t".join([str(n), word["form"], *cells, "_", "_"]))
        lines.append("")
    given = "\n".join(lines) + "\n"
    found = rows(predicted(run, write(tmp_path, "in.conllu", given), tmp_path, "--keep-labels"))
    for before, after in zip(rows(given), found, strict=True):
        assert [b if b != "_" else a for b, a in zip(before, after, strict=True)] == after
    assert_valid(tmp_path / "out")


@pytest.mark.parametrize(
    ("heads", "message"), [("21", "cycle"), ("00", "second root"), ("9_", "head 9")]
)
def test_heads_that_no_tree_has_are_refused(run, tmp_path, heads, message):
    text = "".join(f"{n}\ta\t_\t_\t_\t_\t{head}\t_\t_\t_\n" for n, head in enumerate(heads, 1))
    with pytest.raises(InputError, match=f"line [12]: .*{message}"):
        predicted(run, write(tmp_path, "in.conllu", text), tmp_path, "--keep-labels")


def test_n_best_lists_trees_that_differ_and_starts_with_the_prediction(run, tmp_path):
    path = write(tmp_path, "text", TEXT)
    lines = [
        json.loads(line) for line in predicted(run, path, tmp_path, "--n-best", 4).splitlines()
    ]
    assert [len({tuple(each["heads"]) for each in line["best"]}) for line in lines] == [4, 4]
    heads = [int(row[6]) for row in rows(predicted(run, path, tmp_path))]
    assert [head for line in lines for head in line["best"][0]["heads"]] == heads


def test_confidence_is_calibrated_and_finds_the_wrong_arcs(tmp_path):
    data = {key: corpus_path(f"hu_szeged/{key}.conllu") for key in ("train", "dev")}
    api.train(**QUICK | data | {"epochs": 2}, out=tmp_path / "run")
    test = corpus_path("hu_szeged/test.conllu")
    output = predicted(tmp_path / "run", test, tmp_path, "--confidence")
    assert_valid(tmp_path / "out")
    assert output.count("# confidence = 0.") == output.count("# sent_id")
    pairs = list(zip(rows(test.read_text()), rows(output), strict=True))
    chances = np.array([float(found[9].split("Confidence=")[1]) for _, found in pairs])
    is_right = np.array(
        [(g[3], g[6], g[7].split(":")[0]) == (f[3], f[6], f[7].split(":")[0]) for g, f in pairs]
    )
    tenths = np.array_split(np.argsort(chances), 10)
    assert np.mean([abs(chances[each].mean() - is_right[each].mean()) for each in tenths]) < 0.04
    assert is_right[tenths[0]].mean() < 0.3 < 0.9 < is_right[tenths[-1]].mean()


def test_confidence_is_refused_without_dev_data(tmp_path):
    model = api.train(train=SAMPLE / "dev.conllu", **QUICK)
    with pytest.raises(InputError, match="calibrated on dev data"):
        parsed(model, tmp_path, TEXT, confidence=True)


def test_a_warm_start_learns_new_labels_and_keeps_the_rest(with_entities, tmp_path):
    cells = [("Zorp", "zorpen", "SYM", 2, "vocative"), ("blicks", "blick", "VERB", 0, "root")]
    lines = [
        f"{n}\t{f}\t{lemma}\t{tag}\t_\t_\t{h}\t{r}\t_\t_\n"
        for n, (f, lemma, tag, h, r) in enumerate(cells, 1)
    ]
    new = write(tmp_path, "new.conllu", ("# text = Zorp blicks\n" + "".join(lines) + "\n") * 12)
    model, old = (
        api.train(warm_start=with_entities, train=new, progress="none"),
        api.load(with_entities),
    )
    (found,) = model.annotate("Zorp blicks")
    assert [tuple(map(w.get, ("form", "lemma", "upos", "head", "deprel"))) for w in found] == cells
    assert shown(model.annotate(TEXT), "entity") == shown(old.annotate(TEXT), "entity")
    assert model.score(DEV)["las"] > old.score(DEV)["las"] - 8


def test_annotate_takes_many_texts_and_can_give_conllu(pipeline, tmp_path):
    texts = [TEXT, "", " \n", "Hello", f"{TEXT}\n\n" * 2500]
    wanted = list(map(pipeline.annotate, texts))
    assert pipeline.annotate(texts) == wanted == list(pipeline.annotate(iter(texts)))
    assert wanted[0][0][2]["multiword"] == {"id": "3-4", "form": "doesn't", "start": 10, "end": 17}
    assert pipeline.annotate(texts[-1], conllu=True) == parsed(pipeline, tmp_path, texts[-1])
    assert_valid(write(tmp_path, "all.conllu", "".join(pipeline.annotate(texts[:4], conllu=True))))


def test_spacy_gets_all_the_annotation_and_the_same_text(with_entities):
    spacy = pytest.importorskip("spacy")
    from hpcstruct.spacy import load

    nlp, texts = (
        load(with_entities),
        [TEXT, f" \n{TEXT}  \u00a0He\tleft.\n\n", "", "\n", "a\u00ad \u200b b"],
    )
    docs = list(nlp.pipe(texts))
    assert [doc.text for doc in docs] == texts
    assert [doc.to_json() for doc in docs] == [nlp(text).to_json() for text in texts]
    words = [word for each in api.load(with_entities).annotate(TEXT) for word in each]
    assert [(t.text, t.lemma_, t.pos_, t.tag_) for t in docs[0]] == [
        tuple(map(w.get, ("form", "lemma", "upos", "xpos"))) for w in words
    ]
    assert [0 if t.head == t else t.head.i - t.sent.start + 1 for t in docs[0]] == [
        w["head"] for w in words
    ]
    assert [(each.text, each.label_) for each in docs[1].ents] == [("Leeds", "NAME")]
    assert [len(list(doc.sents)) for doc in docs[:2]] == [2, 3]
    assert "nsubj" in spacy.displacy.render(docs[0], "dep")
    assert [(doc.text, n) for doc, n in nlp.pipe([("Hi", 1)], as_tuples=True)] == [("Hi", 1)]
