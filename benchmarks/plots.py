"""The plot of the manual's performance page."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.harness import DOCS


def plot_scaling(curves: dict[str, tuple[float, dict[int, float]]]) -> str:
    """Draw each job's speed-up on two ranks and its projections, and return the file's name."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    counts = sorted({1} | {ranks for _, curve in curves.values() for ranks in curve})
    axes.plot(counts, counts, color="0.8", label="ideal")
    for name, (measured, curve) in curves.items():
        points = [(1, 1.0), *curve.items()]
        (line,) = axes.plot(*zip(*points, strict=True), "o--", mfc="white", label=name)
        axes.plot([1, 2], [1, measured], "o-", color=line.get_color())
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="ranks",
        ylabel="speed-up of the whole command",
    )
    axes.set_title("Filled points are measured; hollow ones are projected", size=10)
    axes.set_xticks(counts, map(str, counts))
    axes.set_yticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}):
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(DOCS / "scaling.svg", metadata=metadata)
    return "scaling.svg"
