"""`hpcstruct NAME ...` is `python -m hpcstruct.NAME ...`."""

import runpy
import signal
import sys

from hpcstruct import __version__
from hpcstruct.core.errors import EXIT_BAD_INPUT

COMMANDS = {
    "train": "train a model, or resume its training",
    "experiment": "search settings, cross-validate and repeat with seeds",
    "plan": "estimate a job's memory, disk and time, and suggest how to run it",
    "predict": "label a file with a trained model",
    "evaluate": "score predictions against gold labels",
    "info": "show a model's settings, labels, scores and strongest features",
    "explain": "show which features decided a chain's label",
    "export": "write a chain as a CRFsuite model",
    "compile": "fill the cache of compiled kernels ahead of time",
    "select_features": "choose columns of a matrix by pivoted QR",
    "report": "compare runs on one HTML page",
    "fetch": "download a public corpus into the data folder",
}


def main() -> int:
    if len(sys.argv) > 2 and sys.argv[1] == "help":
        sys.argv[1:] = [sys.argv[2], "--help"]
    name = sys.argv[1].replace("-", "_") if len(sys.argv) > 1 else ""
    if name in COMMANDS:
        del sys.argv[1]
        try:
            runpy.run_module(f"hpcstruct.{name}", run_name="__main__")
        except KeyboardInterrupt:  # while the command was being imported
            return 128 + signal.SIGINT
        return 0
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if name == "__version":
        print(f"hpcstruct {__version__}")
        return 0
    listing = "\n".join(f"  {command:17}{text}" for command, text in COMMANDS.items())
    usage = f"usage: hpcstruct COMMAND [--help] ...\n\n{listing}"
    if name in ("__help", "_h", "help"):
        print(usage)
        return 0
    cause = f"unknown command {sys.argv[1]}" if name else "no command given"
    print(f"error: {cause}.\n{usage}", file=sys.stderr)
    return EXIT_BAD_INPUT


if __name__ == "__main__":
    sys.exit(main())
