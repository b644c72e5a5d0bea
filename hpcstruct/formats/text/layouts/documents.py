"""Documents: their names, their records in JSON Lines, and what CoNLL-U says of them."""

import json
import re
import urllib.parse
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.scanning.decoding import split_lines
from hpcstruct.formats.text.sentences.corpus import Corpus, quoted
from hpcstruct.formats.text.sentences.keys import value_of

NEW_DOCUMENT = re.compile(r"^#\s*newdoc\b(?:\s+id\s*=\s*(.*\S))?", re.MULTILINE)
TOKEN_ROW = re.compile(r" *([0-9]+)(?:-([0-9]+))?[\t ]")
"""The ID that opens the line of a word, or of a multiword token with its last word."""
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
"""A zero or half a surrogate pair, which CoNLL-U cannot hold."""
_SENTENCE_ID = re.compile(r"#\s*sent_id\s*=\s*(.*\S)")
_RANGE = re.compile(r"([0-9]{1,15}):([0-9]{1,15})")
_RESERVED = re.compile(r"text$|sent_id|newdoc|newpar|global|confidence$|parallel_id")


class Document(NamedTuple):
    name: str
    prefix: str
    """What the ids of its sentences start with."""
    fields: dict[str, Any]

    @classmethod
    def named(cls, name: str, scope: str = "", fields: dict[str, Any] | None = None) -> "Document":
        """An id holds no white space, and a sentence's no slash. `scope` keeps ids unique."""
        return cls(_escaped(name, r"\s"), _escaped(f"{scope}{name}-", r"[\s/%]"), fields or {})

    def comments(self) -> list[str]:
        lines = [f"# newdoc id = {self.name}"]
        for key, value in self.fields.items():
            key = re.sub(r"[\s=]", "_", key)
            is_plain = isinstance(value, str) and value == " ".join(value.split()) != ""
            text = value if is_plain else json.dumps(value, ensure_ascii=False)
            text = re.sub("[\x85\u2028\u2029]", lambda found: json.dumps(found[0])[1:-1], text)
            lines.append(f"# {'document_' if _RESERVED.match(key) else ''}{key} = {text}")
        return [nfc(line) for line in lines]


class Passage(NamedTuple):
    """Text that can be labelled apart: a document, or a stretch of one."""

    text: str
    offset: int = 0
    """The number of characters before it."""
    opens_paragraph: bool = True
    document: Document | None = None
    is_last: bool = True


def read_records(
    path: str,
    chunks: Iterator[str],
    keys: tuple[str, str],
    scope: str,
    reject: Callable[[InputError], None],
) -> Iterator[list[Passage]]:
    """The documents of each chunk of JSON Lines. `keys` name their text and their id.

    A record without an id is named by its line. A bad one is passed to `reject`.
    """
    number, seen, (text_key, id_key) = 0, set(), keys
    for chunk in chunks:
        passages = []
        for line in split_lines(chunk):
            number += 1
            try:
                record = json.loads(line) if line.strip() else {text_key: ""}
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                reject(bad_file(path, "the line is not a JSON object", "Correct it", number))
            elif not isinstance(text := record.pop(text_key, None), str):
                cause = f"there is no text under the key {quoted(text_key)}"
                reject(bad_file(path, cause, "Add it, or name its key with --text-key", number))
            elif NOT_TEXT.search(text + json.dumps(record, ensure_ascii=False)):
                cause = "the record has a zero, or bytes that are no character"
                reject(bad_file(path, cause, "Correct it, or name the file's --encoding", number))
            elif text.strip():
                name = record.pop(id_key, None)
                name = str(number if name in (None, "") else name)
                own = f"{scope}line{number}:" if name in seen else scope
                seen.add(name)
                passages.append(Passage(text, document=Document.named(name, own, record)))
        if passages:
            yield passages


class SentenceFacts(NamedTuple):
    ids: dict[str, str]
    """Its `doc_id` and its `sent_id`, as far as they are known."""
    places: list[tuple[int, int] | None]
    """Each word's start and end in its document, from `TokenRange`."""


def sentence_facts(treebank: Corpus, document: str | None) -> list[SentenceFacts]:
    """`document` is the id of the one that is open where the treebank's text begins."""
    found, forms = [SentenceFacts({}, [])], treebank.columns["form"].values()
    word, lengths = 0, [end - first for first, end in pairwise(treebank.offsets.tolist())]
    for line in split_lines(treebank.render({})):
        ids, places = found[-1]
        if opened := NEW_DOCUMENT.match(line):
            document = opened[1]
        elif named := _SENTENCE_ID.match(line):
            ids["sent_id"] = named[1]
        elif row := TOKEN_ROW.match(line):
            count = int(row[2]) - int(row[1]) + 1 if row[2] else int(int(row[1]) > len(places))
            fields, own = (
                line.strip().split("\t" if "\t" in line else None),
                forms[word : word + count],
            )
            if count > 0 and (span := _RANGE.fullmatch(value_of(fields[-1], "TokenRange"))):
                start, end = map(int, span.groups())
                places += word_places(own, fields[1][: end - start].ljust(end - start), start)
            else:
                places += [None] * max(count, 0)
            word += max(count, 0)
            if not row[2] and len(found) <= len(lengths) and int(row[1]) >= lengths[len(found) - 1]:
                ids |= {} if document is None else {"doc_id": document}
                found.append(SentenceFacts({}, []))
    return found[:-1]


def word_places(words: list[str], token: str, start: int) -> list[tuple[int, int]]:
    """The words of a multiword token divide its span if they spell it, and otherwise share it."""
    if len(words) > 1 and "".join(words) == token:
        return list(pairwise(accumulate(map(len, words), initial=start)))
    return [(start, start + len(token))] * len(words)


def _escaped(name: str, pattern: str) -> str:
    return re.sub(pattern, lambda found: urllib.parse.quote(found[0], safe=""), name)
