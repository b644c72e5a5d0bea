"""Times one training epoch of UDPipe 1's parser, from the `ufal.udpipe` package.

python -m benchmarks.udpipe_peer TREEBANK.conllu
"""

import subprocess
import sys
import time
from pathlib import Path

# This is UDPipe's cheapest way to train. Its default adds a search-based pass every eighth batch.
SETTING = "iterations=1;transition_system=projective;transition_oracle=static;structured_interval=0"
_BEGINS, _ENDS = b"Iteration 1", b"training logprob"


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


def _train(treebank: Path) -> None:
    from ufal import udpipe

    reader = udpipe.InputFormat.newConlluInputFormat()
    reader.setText(treebank.read_text(encoding="utf-8"))
    sentences, error = udpipe.Sentences(), udpipe.ProcessingError()
    while reader.nextSentence(sentence := udpipe.Sentence(), error):
        sentences.append(sentence)
    if not error.occurred():
        none = udpipe.Trainer.NONE
        udpipe.Trainer.train(
            "morphodita_parsito", sentences, udpipe.Sentences(), none, none, SETTING, error
        )
    if error.occurred():
        sys.exit(error.message)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        _train(Path(sys.argv[2]))
    else:
        print(f"{udpipe_epoch_seconds(Path(sys.argv[1])):.2f} s an epoch")
