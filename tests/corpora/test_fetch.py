"""Every download here is from a server on loopback that the test starts."""

import hashlib
import http.server
import io
import re
import tarfile
import threading
import zipfile
from collections import defaultdict

import pytest

from hpcstruct.core.errors import HpcstructError, InputError
from hpcstruct.corpora import transfer
from hpcstruct.corpora.pinned import PinnedCorpus, PinnedFile, pinned_corpora
from hpcstruct.training.job.job import resolve_job
from tests.support import call_command, corpus_path, run_command

TRAIN, DEV, TEST = b"a X\n\n" * 100, b"b Y\n\n", b"c Z\n\n"
GERMAN = "UniversalDependencies/UD_German-GSD/archive/refs/heads/master.tar.gz"
README = b"License: CC BY-SA 4.0\r\nContributors: The \x1bGSD team\nIncludes text: yes\n"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        source = self.path[1:]
        self.server.asked.append(source)
        if source not in self.server.files:
            return self.send_error(404)
        body = self.server.files[source]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: self.server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.cut_at = {}, [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def data(tmp_path):
    return tmp_path / "my data"


@pytest.fixture
def fetch(server, data, monkeypatch, capsys):
    def run(*names):
        monkeypatch.setenv("HPCSTRUCT_DATA", str(data))
        assert call_command("fetch", *names, "--mirror", server.url) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def toy(server, monkeypatch):
    def pinned(name, source, member, content):
        return PinnedFile(name, source, member, len(content), hashlib.sha256(content).hexdigest())

    files = (
        pinned("train", "r/train", None, TRAIN),
        pinned("dev", "r/a.zip", "d.txt", DEV),
        pinned("test", "r/a.tar.gz", "t.txt", TEST),
        PinnedFile("LICENSE", "r/LICENSE"),
    )
    monkeypatch.setitem(pinned_corpora(), "toy", PinnedCorpus("toy", "Toy", "CC0", "Us", files))
    server.files["r/train"] = TRAIN
    server.files["r/a.zip"] = packed(".zip", {"x/d.txt": DEV, "x/other": b"?"})
    server.files["r/a.tar.gz"] = packed(".gz", {"t.txt": TEST})


def packed(kind, members):
    """In a tar file, a member whose content is a string is a link to that path."""
    buffer = io.BytesIO()
    if kind.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def held(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_proxy_is_honoured(server, data, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("HPCSTRUCT_DATA", str(data))
    with pytest.raises(InputError, match="no released treebank"):
        call_command("fetch", "UD_German-GSD", "--mirror", server.url)
    assert server.asked == [f"{server.url}/{GERMAN}"[1:]]  # Only a proxy is sent the whole address.


def test_a_corpus_is_fetched_once_with_its_terms(toy, fetch, server, data):
    assert "Licence: CC0\n  Credit: Us" in fetch("toy")
    assert held(data) == {"toy/train": TRAIN, "toy/dev": DEV, "toy/test": TEST}
    server.asked.clear()
    assert re.search("already complete.*CC0", fetch("toy"), re.DOTALL)
    assert server.asked == []


def test_only_a_changed_file_is_fetched_again_and_it_is_kept(toy, fetch, server, data):
    server.files["r/LICENSE"] = b"terms"
    fetch("toy")
    server.asked.clear()
    for edit in (b"first", b"second"):
        (data / "toy/dev").write_bytes(edit)
        fetch("toy")
    assert server.asked == ["r/a.zip"] * 2
    found = held(data / "toy")
    assert [found[f"dev{end}"] for end in ("", ".old", ".old1")] == [DEV, b"first", b"second"]


@pytest.mark.parametrize(
    ("source", "body", "message", "left"),
    [
        ("r/train", TRAIN.replace(b"X", b"Y"), "does not have the SHA-256", []),
        ("r/train", TRAIN + b"more", "does not have the SHA-256", []),
        ("r/train", None, "no such file", []),
        ("r/a.zip", b"<html>Sign in</html>", "archive is damaged", ["train"]),
        ("r/a.zip", packed(".zip", {"else": DEV}), "lacks d.txt", ["train"]),
        ("r/a.tar.gz", packed(".gz", {"t.txt": TEST})[:-9], "is damaged", ["dev", "train"]),
        ("r/a.tar.gz", packed(".gz", {"t.txt": "u", "u": TEST}), "lacks t.txt", ["dev", "train"]),
    ],
    ids=range(7),
)
def test_a_wrong_download_leaves_nothing(toy, fetch, server, data, source, body, message, left):
    server.files = {key: value for key, value in (server.files | {source: body}).items() if value}
    with pytest.raises(HpcstructError, match=message):
        fetch("toy")
    assert sorted(held(data / "toy")) == left


def test_a_broken_connection_leaves_the_old_file(toy, fetch, server, data):
    (data / "toy").mkdir(parents=True)
    (data / "toy/train").write_bytes(b"mine")
    server.cut_at = 7
    with pytest.raises(HpcstructError, match=r"download failed.*7 bytes read"):
        fetch("toy")
    assert held(data) == {"toy/train": b"mine"}


def test_any_treebank_is_fetched_by_its_repository(fetch, server, tmp_path, data):
    members = {
        "top/de_gsd-ud-train-b.conllu": DEV,
        "top/de_gsd-ud-train-a.conllu": TRAIN,
        "top/de_gsd-ud-test.conllu": TEST,
        "top/README.md": README,
        "top/de_gsd-ud-dev.conllu": "README.md",
        "top/not-to-release/de_gsd-ud-dev.conllu": b"no",
        "top/../../de_gsd-ud-dev.conllu": b"no",
        str(tmp_path / "de_gsd-ud-dev.conllu"): b"no",
    }
    server.files[GERMAN] = packed(".gz", members)
    for _ in range(2):
        said = fetch("UD_German-GSD")
        assert "Licence: CC BY-SA 4.0\n  Credit: The GSD team\n  No checksum is pinned" in said
    assert server.asked == [GERMAN]
    assert len(held(tmp_path)) == 4
    (data / "de_gsd/test.conllu").unlink()
    fetch("UniversalDependencies/UD_German-GSD")
    found = held(data / "de_gsd")
    assert (found["train.conllu"], found["test.conllu"]) == (TRAIN + DEV, TEST)


def test_an_archive_that_unpacks_past_the_limit_is_refused(fetch, server, data, monkeypatch):
    monkeypatch.setattr(transfer, "MAX_BYTES", 100_000)
    server.files[GERMAN] = packed(".gz", {"top/de_gsd-ud-test.conllu": bytes(1_000_000)})
    with pytest.raises(HpcstructError, match="larger than the limit"):
        fetch("UD_German-GSD")
    assert held(data) == {}


def test_a_download_past_the_limit_is_refused(toy, fetch, data, monkeypatch):
    monkeypatch.setattr(transfer, "MAX_BYTES", len(TRAIN) - 1)
    with pytest.raises(HpcstructError, match="r/train: it is larger than the limit"):
        fetch("toy")
    assert held(data) == {}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("en-ewt", r"\(is it en_ewt\?\)"),
        ("UD_a-b/../c", "no corpus called"),
        ("UD_Elvish-None", "no released treebank called UD_Elvish-None"),
    ],
)
def test_unknown_names(fetch, name, message):
    with pytest.raises(InputError, match=message):
        fetch(name)


@pytest.mark.parametrize("name", list(pinned_corpora()))
def test_the_pinned_checksums_are_those_of_the_real_corpora(fetch, server, data, name):
    corpus, archives, wanted = pinned_corpora()[name], defaultdict(dict), {}
    for file in (file for file in corpus.files if file.sha256):
        assert re.fullmatch(r"[\w-]+/[\w-]+/raw/[0-9a-f]{40}/.+", file.source)
        server.files[file.source] = wanted[file.name] = corpus_path(
            f"{name}/{file.name}"
        ).read_bytes()
        if file.member:
            archives[file.source][file.member] = wanted[file.name]
    server.files |= {source: packed(source, members) for source, members in archives.items()}
    fetch(corpus.title if corpus.title.startswith("UD_") else name)
    assert held(data / name) == wanted


def test_the_command_fills_data_by_default(server, tmp_path):
    server.files[GERMAN] = packed(".gz", {"top/de_gsd-ud-test.conllu": TEST})
    flags = "UD_German-GSD", "--mirror", server.url
    done = run_command("fetch", *flags, cwd=tmp_path, env={"HPCSTRUCT_DATA": ""}, ranks=2)
    assert (done.returncode, server.asked) == (0, [GERMAN])
    assert (tmp_path / "data/de_gsd/test.conllu").read_bytes() == TEST


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("en_ewt/train.conllu", "`hpcstruct fetch en_ewt`"),
        ("data/conll2000/test.txt", "`hpcstruct fetch conll2000`"),
        ("/else where/jnlpba/train", "`HPCSTRUCT_DATA='/else where' hpcstruct fetch jnlpba`"),
    ],
)
def test_a_missing_corpus_gives_the_command(tmp_path, monkeypatch, path, advice):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HPCSTRUCT_DATA", raising=False)
    (tmp_path / "job.toml").write_text(f'model = "beam-tagger"\ntrain = "{path}"\n')
    for job, flags in [("job.toml", {}), (None, {"model": "beam-tagger", "train": path})]:
        with pytest.raises(InputError, match=re.escape(advice)):
            resolve_job(job, flags)
    assert resolve_job("job.toml", {"train": "en_ewt/mine"}).settings["train"] == "en_ewt/mine"
