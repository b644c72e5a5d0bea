"""UDPipe 1, from the `ufal.udpipe` package: whole models, and the time of a parser's epoch.

python -m benchmarks.udpipe_peer TREEBANK.conllu
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

# This is UDPipe's cheapest way to train. Its default adds a search-based pass every eighth batch.
SETTING = "iterations=1;transition_system=projective;transition_oracle=static;structured_interval=0"
_BEGINS, _ENDS = b"Iteration 1", b"training logprob"
KEPT_MODELS = Path("runs/udpipe")
"""A whole model takes many minutes to train, so later benchmarks reuse it."""


def udpipe_epoch_seconds(treebank: Path) -> float:
    """Wall time of one epoch on gold tags, without reading, set-up or saving.

    UDPipe has no timer, so this is the time between the two halves of its line of progress.
    """
    command = [sys.executable, __file__, "--child", str(treebank)]
    log, seen = b"", {}
    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0) as child:
        assert child.stderr
        while chunk := child.stderr.read(4096):
            log += chunk
            for mark in (_BEGINS, _ENDS):
                if mark in log:
                    seen.setdefault(mark, time.perf_counter())
    if child.returncode or len(seen) < 2:
        sys.exit(f"UDPipe failed; it needs `pip install ufal.udpipe`.\n{log.decode()}")
    return seen[_ENDS] - seen[_BEGINS]


def udpipe_annotator(name: str, treebank: Path, options: list[str]) -> Callable[[str], str]:
    """From raw text to CoNLL-U. `options` are those of the tokeniser, the tagger and the parser."""
    from ufal import udpipe

    path = KEPT_MODELS / f"{name}.udpipe"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_train(treebank, options))
    model, default = udpipe.Model.load(str(path)), udpipe.Pipeline.DEFAULT
    return lambda text: udpipe.Pipeline(model, "tokenize", default, default, "conllu").process(text)


def _train(treebank: Path, options: list[str]) -> bytes:
    from ufal import udpipe

    reader = udpipe.InputFormat.newConlluInputFormat()
    reader.setText(treebank.read_text(encoding="utf-8"))
    sentences, error = udpipe.Sentences(), udpipe.ProcessingError()
    while reader.nextSentence(sentence := udpipe.Sentence(), error):
        sentences.append(sentence)
    if not error.occurred():
        method, held_out = "morphodita_parsito", udpipe.Sentences()
        model = udpipe.Trainer.train(method, sentences, held_out, *options, error)
    if error.occurred():
        sys.exit(error.message)
    return model


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        _train(Path(sys.argv[2]), ["none", "none", SETTING])
    else:
        print(f"{udpipe_epoch_seconds(Path(sys.argv[1])):.2f} s an epoch")
