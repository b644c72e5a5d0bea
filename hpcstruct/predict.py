"""Label files with a trained model. The output is the input with the predictions filled in."""

import functools
import sys
from typing import TYPE_CHECKING

from hpcstruct import command
from hpcstruct.core import notes
from hpcstruct.core.guard import refuse_losses

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team

_EXAMPLES = (
    "hpcstruct predict runs/parser/model.h5 test.conllu -o parsed.conllu",
    "mpirun -n 8 python -m hpcstruct.predict runs/tagger big.conllu.gz -o tagged.conllu",
    'mpirun -n 8 python -m hpcstruct.predict runs/tagger "crawl/*.conllu.gz" -o silver',
    "hpcstruct predict runs/pipeline book.txt --format raw -o book.conllu",
    'echo "The dog barks ." | hpcstruct predict runs/tagger - | hpcstruct predict runs/parser -',
)


def main(argv: list[str], team: "Team") -> int:
    from hpcstruct.encoder.files import use_encoder
    from hpcstruct.jit.compiled import watch_compiling
    from hpcstruct.models import stored
    from hpcstruct.models.abilities import RawTextModel
    from hpcstruct.prediction import many_files
    from hpcstruct.prediction.labelling import Request, label_file, usual_reading
    from hpcstruct.runs.progress import Progress

    arguments = vars(command.parse_together(_parser(), argv, team))
    path, inputs, output = arguments.pop("model"), arguments.pop("input"), arguments["output"]
    file, encoder = stored.model_file(path), (arguments.pop("encoder"), arguments.pop("device"))
    is_many = team.broadcast(team.on_root(lambda: many_files.is_many(inputs, output)))
    team.on_root(lambda: refuse_losses([] if is_many else [output or "-"], [file]))
    progress = Progress("lines", team.is_root, sys.stderr)
    with (
        team.memory_scope(),
        watch_compiling(lambda: progress.say("Compiling; later runs reuse the result.")),
    ):
        loaded = stored.from_tree(team.share(team.on_root(lambda: stored.read_model_tree(path))))
        request = Request(inputs[0], **arguments, **usual_reading(loaded.training))
        shows_probabilities = request.marginals or request.n_best or request.spans
        if loaded.probability_warning and shows_probabilities and team.is_root:
            notes.warn(loaded.probability_warning)
        label = functools.partial(label_file, loaded)
        use_encoder(loaded.model, team, *encoder)
        if not is_many:
            label(request, team)
        else:
            how = inputs, request, file, isinstance(loaded.model, RawTextModel)
            tasks = team.broadcast(team.on_root(lambda: many_files.plan_tasks(*how))) or []
            digest = team.broadcast(team.on_root(lambda: many_files.model_digest(file, loaded)))
            many_files.label_files(tasks, label, request, digest, team, progress.say)
    return 0


def _parser() -> command.Parser:
    parser = command.Parser("predict", __doc__, _EXAMPLES)
    parser.add_model_and_input(many=True)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="FILE|DIR",
        help="a folder for many inputs; default: standard output",
    )
    add("--keep-labels", action="store_true", help="keep the input's labels; predict those left _")
    add("--n-best", type=int, metavar="N", help="write JSON lines: the best answers, with scores")
    add("--marginals", action="store_true", help="write JSON lines: each label's probability")
    add("--spans", action="store_true", help="write JSON lines: each chunk, with its offsets")
    add("--offsets", action="store_true", help="with raw text, give each token's place in MISC")
    add("--confidence", action="store_true", help="give the probability that each word is right")
    add("--split-multiwords", action="store_true", help="split multiword tokens in tokenised text")
    add("--text-key", metavar="KEY", help="of the documents in JSON Lines; default: text")
    add("--id-key", metavar="KEY", help="default: id")
    add("--encoder", metavar="NAME|DIR", help="where the model's encoder is, if it has moved")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="where the encoder runs")
    return parser


if __name__ == "__main__":
    sys.exit(command.run(main))
