"""Run benchmarks on an otherwise idle machine, and write their results into the manual.

A section's Markdown replaces the text between `<!-- SCRIPT.SECTION -->` and `<!-- end -->`,
in whichever page of docs/ has that mark.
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

from benchmarks.harness import DOCS

MARK = re.compile(r"^<!-- (\w+\.[\w-]+) -->$", re.MULTILINE)


def run_section(name: str) -> str:
    script, section = name.split(".")
    function = importlib.import_module(f"benchmarks.{script}").SECTIONS[section]
    with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(io.StringIO()) as text:
        function(Path(work))
    return text.getvalue().strip()


def pages_by_section() -> dict[str, Path]:
    pages = sorted(DOCS.glob("*.md"))
    return {name: page for page in pages for name in MARK.findall(page.read_text())}


def write_section(page: Path, name: str, text: str) -> None:
    before, mark, rest = page.read_text().partition(f"<!-- {name} -->\n")
    after = rest[rest.index("<!-- end -->") :]
    page.write_text(f"{before}{mark}{text}\n\nCommand: `make bench ONLY={name}`\n{after}")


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
    pages = pages_by_section()
    if not arguments.dry and (unmarked := [name for name in names if name not in pages]):
        parser.error(f"no page in docs/ has a mark for {', '.join(unmarked)}")
    for name in names or pages:
        started = time.monotonic()
        text = run_section(name)
        print(f"{text}\n", flush=True)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
        if not arguments.dry:
            write_section(pages[name], name, text)


if __name__ == "__main__":
    main()
