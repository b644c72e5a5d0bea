"""Label a file with a trained model. The output is the input with the predictions filled in."""

import contextlib
import sys
from typing import TYPE_CHECKING, Any

from hpcstruct import command

if TYPE_CHECKING:
    from hpcstruct.parallel.team import Team

_EXAMPLES = (
    "hpcstruct predict runs/parser/model.h5 test.conllu -o parsed.conllu",
    "mpirun -n 8 python -m hpcstruct.predict runs/tagger big.conllu.gz -o tagged.conllu",
    'echo "The dog barks ." | hpcstruct predict runs/tagger - | hpcstruct predict runs/parser -',
)


def main(argv: list[str], team: "Team") -> int:
    from hpcstruct.core.compiled import watch_compiling
    from hpcstruct.models import stored
    from hpcstruct.parallel.prediction import map_blocks, predict_examples
    from hpcstruct.parallel.team import Team
    from hpcstruct.runs.progress import Progress

    arguments = command.parse_together(_parser(), argv, team)
    progress = Progress("lines", team.is_root, sys.stderr)
    with (
        team.memory_scope(),
        watch_compiling(lambda: progress.say("Compiling; later runs reuse the result.")),
        contextlib.ExitStack() as cleanup,
    ):
        tree = team.share(team.on_root(lambda: stored.read_model_tree(arguments.model)))
        loaded = stored.from_tree(tree)
        model = loaded.model

        def open_files() -> Any:
            source = model.open_input(arguments.input, vars(arguments))
            return source.blocks(), cleanup.enter_context(source.writer(arguments.output))

        def label(block: Any) -> Any:
            data = block.parse()
            predicted = predict_examples(model, model.encode(data), loaded.weights, Team())
            return model.render(data, predicted)

        blocks, write = team.on_root(open_files) or (iter(()), print)
        map_blocks(blocks, label, write, team)
        team.on_root(cleanup.close)
    return 0


def _parser() -> command.Parser:
    parser = command.Parser("predict", __doc__, _EXAMPLES)
    parser.add_argument("model", metavar="MODEL", help="model.h5, or the folder that holds it")
    parser.add_argument("input", metavar="INPUT", help="the data to label; - is standard input")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--format",
        metavar="NAME",
        help="conllu, columns, crfsuite, or text for a sentence a line; default: recognised",
    )
    parser.add_argument("--encoding", metavar="NAME", help="of the input; default: UTF-8")
    return parser


if __name__ == "__main__":
    sys.exit(command.run(main))
