"""Bringing a corpus into the data folder."""

import contextlib
import difflib
import itertools
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from hpcstruct.core.errors import HpcstructError, InputError, bad_file
from hpcstruct.corpora.pinned import PinnedCorpus, PinnedFile, pinned_corpora
from hpcstruct.corpora.transfer import Members, NotFound, Server, has_checksum

_REPOSITORY = re.compile(r"(?:UniversalDependencies/)?(UD_\w+-[\w-]+)", re.ASCII)
# Large treebanks split a part into several files, such as train-a and train-b.
_TREEBANK_FILE = re.compile(r"([a-z]{2,3}_[a-z0-9]+)-ud-(train|dev|test)[\w-]*\.conllu")
_DOCUMENTS = ("LICENSE.txt", "README.md", "README.txt")
_MANIFEST = "fetched.json"


@dataclass(frozen=True)
class Fetched:
    title: str
    folder: Path
    licence: str
    credit: str
    is_pinned: bool


def resolve(name: str) -> PinnedCorpus | str:
    """A pinned corpus, or else the name of a Universal Dependencies repository."""
    corpora, repository = pinned_corpora(), _REPOSITORY.fullmatch(name)
    wanted = (repository[1] if repository else name).lower()
    for corpus in corpora.values():
        if wanted in (corpus.name, corpus.title.lower()):
            return corpus
    if repository:
        return repository[1]
    close = difflib.get_close_matches(wanted, corpora, 1)
    raise InputError(
        f"There is no corpus called {name!r}{f' (is it {close[0]}?)' if close else ''}. Give one "
        f"of {', '.join(corpora)}, or a treebank's repository, such as UD_German-GSD."
    )


def fetch(corpus: PinnedCorpus | str, data_folder: Path, server: Server) -> Fetched:
    if isinstance(corpus, str):
        return _fetch_treebank(corpus, data_folder, server)
    folder = data_folder / corpus.name
    missing = [file for file in corpus.files if not _is_there(file, folder)]
    if any(file.sha256 for file in missing):
        _make_folder(folder)
        for source, files in itertools.groupby(missing, lambda file: file.source):
            _fetch_files(source, list(files), folder, server)
    else:
        server.progress.say(f"{folder} is already complete")
    return Fetched(corpus.title, folder, corpus.licence, corpus.credit, is_pinned=True)


def _is_there(file: PinnedFile, folder: Path) -> bool:
    path = folder / file.name
    return has_checksum(path, file.sha256) if file.sha256 else path.exists()


def _fetch_files(source: str, files: list[PinnedFile], folder: Path, server: Server) -> None:
    """Fetch one file, or several that are members of the same archive."""
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        members = enter(server.open_archive(source, folder)) if files[0].member else {}
        by_name = {PurePosixPath(name).name: read for name, read in members.items()}
        for file in files:
            try:
                if file.member and file.member not in by_name:
                    raise NotFound(f"{source}: it lacks {file.member}. Check any --mirror.")
                data = (
                    by_name[file.member]()
                    if file.member
                    else enter(server.download(source, folder))
                )
                server.store(data, folder / file.name, file.size, file.sha256)
            except NotFound:
                if file.sha256:
                    raise
                server.progress.say(f"{file.name} was not found; the data does not need it")


def _fetch_treebank(repository: str, data_folder: Path, server: Server) -> Fetched:
    """Fetch the master branch, the latest release, as an archive: its file names are unknown."""
    if found := _find_complete(repository, data_folder):
        server.progress.say(f"{found.folder} is already complete")
        return found
    _make_folder(data_folder)
    source = f"UniversalDependencies/{repository}/archive/refs/heads/master.tar.gz"
    try:
        with server.open_archive(source, data_folder) as members:
            return _unpack_treebank(repository, members, data_folder, server)
    except NotFound:
        raise InputError(
            f"There is no released treebank called {repository}. "
            "Check its name at https://universaldependencies.org."
        ) from None


def _find_complete(repository: str, data_folder: Path) -> Fetched | None:
    for path in sorted(data_folder.glob(f"*/{_MANIFEST}")):
        # A damaged manifest only means that the treebank is downloaded again.
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            manifest = json.loads(path.read_bytes())
            if manifest["repository"].lower() == repository.lower() and all(
                has_checksum(path.parent / name, digest)
                for name, digest in manifest["sha256"].items()
            ):
                return _from_manifest(path.parent, manifest)
    return None


def _unpack_treebank(
    repository: str, members: Members, data_folder: Path, server: Server
) -> Fetched:
    top = {name.partition("/")[2]: read for name, read in members.items()}
    matches = list(filter(None, map(_TREEBANK_FILE.fullmatch, sorted(top))))
    codes = {match[1] for match in matches}
    if len(codes) != 1 or codes <= pinned_corpora().keys():
        raise HpcstructError(
            f"{repository} does not hold the .conllu files of one treebank of its own. "
            "See its README for how to get the data."
        )
    folder = data_folder / codes.pop()
    _make_folder(folder)
    parts: dict[str, list[Callable[[], Iterator[bytes]]]] = defaultdict(list)
    for match in matches:
        parts[f"{match[2]}.conllu"].append(top[match[0]])
    parts.update({name: [top[name]] for name in _DOCUMENTS if name in top})
    digests = {
        name: server.store((piece for read in reads for piece in read()), folder / name)
        for name, reads in parts.items()
    }
    texts = [(folder / name).read_text("utf-8", "replace") for name in _DOCUMENTS if name in top]
    licence, credit, has_text = (
        _stated(key, "\n".join(texts)) for key in ("License", "Contributors", "Includes text")
    )
    if has_text == "no":
        server.progress.say("This treebank comes without its words; its README says why.")
    manifest = {
        "repository": repository,
        "licence": licence or "not stated in its README; see its repository",
        "credit": credit or "see its repository",
        "sha256": digests,
    }
    server.store([json.dumps(manifest, indent=1).encode()], folder / _MANIFEST)
    return _from_manifest(folder, manifest)


def _from_manifest(folder: Path, manifest: Any) -> Fetched:
    title, licence, credit = manifest["repository"], manifest["licence"], manifest["credit"]
    return Fetched(title, folder, licence, credit, is_pinned=False)


def _stated(key: str, readme: str) -> str:
    """The value of `key` in the metadata that ends a README, without control characters."""
    values = re.findall(rf"^{key}:(.*)", readme, re.MULTILINE)
    return "".join(filter(str.isprintable, values[-1])).strip() if values else ""


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = f"the folder cannot be made or written to ({error.strerror})"
        raise bad_file(folder, cause, "Set HPCSTRUCT_DATA to a folder that is writable") from None
