"""A model's templates, in CRF++'s language or Wapiti's, and the files that they come from."""

from collections.abc import Sequence

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.scanning.decoding import read_lines
from hpcstruct.models.sequences.features.templates.templates import (
    EDGE,
    NODE,
    Template,
    TemplateError,
    parse_template,
)
from hpcstruct.models.sequences.features.templates.wapiti import Patterns, are_patterns

MAX_TEMPLATES = 1000


class CrfppTemplates:
    """Templates by kind, which read the input columns as they are."""

    def __init__(self, column_count: int, added: Sequence[str]) -> None:
        self.templates: dict[str, list[Template]] = {NODE: [], EDGE: []}
        self._column_count, self._added = column_count, added

    def add(self, line: str) -> None:
        template = parse_template(line, self._column_count, self._added)
        self.templates[line[0]].append(template)

    def columns(
        self, kind: str, inputs: list[tuple[Array, list[str]]], offsets: Array
    ) -> list[tuple[Array, list[str]]]:
        return inputs


def empty_set_for(
    lines: Sequence[str], column_count: int, added: Sequence[str] = ()
) -> CrfppTemplates | Patterns:
    """What to `add` the lines to. They are Wapiti's only if CRF++'s language lacks some syntax."""
    return (Patterns if are_patterns(lines) else CrfppTemplates)(column_count, added)


def read_templates(
    path: str, column_count: int, has_edges: bool, added: Sequence[str] = ()
) -> list[str]:
    """The checked lines of a template file."""
    stripped = ((number, text.strip()) for number, text in read_lines(path))
    lines = {number: line for number, line in stripped if line and not line.startswith("#")}
    parsed = empty_set_for(list(lines.values()), column_count, added)
    for count, (number, line) in enumerate(lines.items()):
        try:
            parsed.add(line)
        except TemplateError as error:
            raise bad_file(path, error.args[0], error.args[1], number) from None
        if not has_edges and any(template.atoms for template in parsed.templates[EDGE]):
            cause = f"this model cannot use a {line[0]} template with macros"
            raise bad_file(path, cause, "Remove the line, or use --model chain", number)
        if count == MAX_TEMPLATES:
            cause = f"there are more templates than the limit of {MAX_TEMPLATES:,}"
            raise bad_file(path, cause, "Check that this is the template file", number)
    if not lines:
        raise bad_file(path, "there are no templates", "Write one a line, like U01:%x[-1,0]")
    return list(lines.values())
