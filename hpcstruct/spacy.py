"""A pipeline as a spaCy `Language`. docs/api.md describes the documents that it makes."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.core.guard import FilePath
from hpcstruct.core.types import Tree

try:
    import spacy
    from spacy.language import Language
    from spacy.parts_of_speech import IDS as UNIVERSAL_TAGS
    from spacy.tokens import Doc
except ImportError as error:
    raise ImportError('hpcstruct.spacy needs spaCy: pip install ".[spacy]" in a clone.') from error

__all__ = ["load"]

_FEATS = re.compile(r"[^=|]+=[^=|]+(\|[^=|]+=[^=|]+)*")
_SPACE = {"lemma": "_", "upos": "SPACE", "xpos": "_SP", "feats": "_", "deprel": "dep"}


def load(path: FilePath, lang: str = "xx", **where: Any) -> Language:
    """`lang` chooses spaCy's stop words and the like. Other keywords are those of `api.load`."""
    predictor, blank = api.load(path, **where), spacy.util.get_lang_class(lang)
    if predictor.settings["model"] != "pipeline":
        raise InputError(f"{path} is no pipeline, and only that can read raw text. Train one.")

    def docs(texts: Iterable[str]) -> Iterator[Doc]:
        texts, copies = itertools.tee(texts)
        for sentences in predictor.annotate(copies):
            yield _doc_of(nlp.vocab, next(texts), sentences)

    class Batching(blank):  # type: ignore[misc, valid-type]
        def pipe(self, texts: Iterable[Any], *, as_tuples: bool = False, **how: Any) -> Any:
            """spaCy would make each text's `Doc` on its own."""
            if not as_tuples:
                items, copies = itertools.tee(texts)
                made = docs(each if isinstance(each, str) else "" for each in copies)
                texts = (
                    new if isinstance(old, str) else old
                    for old, new in zip(items, made, strict=True)
                )
                return super().pipe(texts, **how)
            pairs, copies = itertools.tee(texts)
            found = self.pipe((text for text, _ in copies), **how)
            return zip(found, (context for _, context in pairs), strict=True)

    nlp = Batching(create_tokenizer=lambda _: lambda text: next(docs([text])))
    return nlp


def _doc_of(vocab: Any, text: str, sentences: list[list[Tree]]) -> Doc:
    tokens = _with_spaces(text, [token for each in sentences for token in _tokens_of(each)])
    places = {id(token): place for place, token in enumerate(tokens)}
    ends = [*(token["start"] for token in tokens[1:]), len(text)][: len(tokens)]

    def field(name: str) -> list[str]:
        return ["" if token[name] == "_" else token[name] for token in tokens]

    fields: Tree = {"sent_starts": [bool(token.get("opens")) for token in tokens]}
    if any(token.get("head") is not None for token in tokens):
        heads = [places[id(token["above"])] for token in tokens]
        deps = [
            dep if head != n else "ROOT"
            for n, (dep, head) in enumerate(zip(field("deprel"), heads, strict=True))
        ]
        fields = {"heads": heads, "deps": [dep or "dep" for dep in deps]}
    if any("entity" in token for token in tokens):
        tags = itertools.pairwise(["O", *(token.get("entity", "O") for token in tokens)])
        fields["ents"] = [
            f"B{tag[1:]}" if tag[1:] not in ("", last[1:]) else tag for last, tag in tags
        ]
    return Doc(
        vocab,
        words=[text[token["start"] : token["end"]] for token in tokens],
        spaces=[end > token["end"] for token, end in zip(tokens, ends, strict=True)],
        lemmas=field("lemma"),
        tags=field("xpos"),
        pos=[tag if tag in UNIVERSAL_TAGS else "X" for tag in field("upos")],
        morphs=[each if _FEATS.fullmatch(each) else "" for each in field("feats")],
        **fields,
    )


def _tokens_of(words: list[Tree]) -> list[Tree]:
    """Words that share their place, as those of French `du` do, become the highest of them."""

    def depth(word: Tree) -> int:
        steps = 0
        while word["head"]:
            word, steps = words[word["head"] - 1], steps + 1
        return steps

    tokens, owners = [], []
    for _, group in itertools.groupby(words, lambda word: word["start"]):
        shared = list(group)
        tokens.append(dict(shared[0] if len(shared) == 1 else min(shared, key=depth)))
        tokens[-1] |= {"entity": shared[0]["entity"]} if "entity" in shared[0] else {}
        owners += [tokens[-1]] * len(shared)
    for token in tokens:
        token["above"] = owners[token["head"] - 1] if token["head"] else token
    tokens[0]["opens"] = True
    return tokens


def _with_spaces(text: str, tokens: list[Tree]) -> list[Tree]:
    """With a token for whatever follows a token, other than one space. spaCy has no other gaps."""
    found: list[Tree] = []
    for token in [*tokens, None]:
        start = found[-1]["end"] + text.startswith(" ", found[-1]["end"]) if found else 0
        if start < (end := token["start"] if token else len(text)):
            gap: Tree = _SPACE | {"start": start, "end": end}
            gap["above"] = found[-1] if found else token or gap
            if token and token.get("entity", "O")[0] == "I":
                gap["entity"] = token["entity"]
            if not found:
                gap["opens"] = True if token is None else token.pop("opens")
            found.append(gap)
        found += [token] if token else []
    return found
