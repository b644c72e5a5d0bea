"""Run benchmarks on an otherwise idle machine, and write their results into the manual.

Each section's Markdown replaces the text between its two marks in docs/performance.md.
"""

import argparse
import contextlib
import importlib
import io
import re
import sys
import tempfile
import time
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/performance.md"
MARK = re.compile(r"^<!-- (\w+\.[\w-]+) -->$", re.MULTILINE)


def run_section(name: str) -> str:
    script, section = name.split(".")
    function = importlib.import_module(f"benchmarks.{script}").SECTIONS[section]
    with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(io.StringIO()) as text:
        function(Path(work))
    return text.getvalue().strip()


def write_section(name: str, text: str) -> None:
    before, mark, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
    after = rest[rest.index("<!-- end -->") :]
    PAGE.write_text(f"{before}{mark}{text}\n\nCommand: `make bench ONLY={name}`\n{after}")


def sections_named(name: str) -> list[str]:
    if "." in name:
        return [name]
    return [f"{name}.{each}" for each in importlib.import_module(f"benchmarks.{name}").SECTIONS]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCRIPT[.SECTION]", help="default: all")
    parser.add_argument("--dry", action="store_true", help="only print the results")
    arguments = parser.parse_args()
    names = [section for name in arguments.names for section in sections_named(name)]
    for name in names or MARK.findall(PAGE.read_text()):
        started = time.monotonic()
        text = run_section(name)
        print(f"{text}\n", flush=True)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
        if not arguments.dry:
            write_section(name, text)


if __name__ == "__main__":
    main()
