"""The plot of the manual's performance page."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.harness import DOCS


def plot_scaling(curves: dict[str, dict[int, float]]) -> str:
    """Draw speed-up by ranks for each named job, and return the file's name."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    counts = sorted({ranks for curve in curves.values() for ranks in curve})
    axes.plot(counts, counts, color="0.8", label="ideal")
    for name, curve in curves.items():
        points = list(curve.items())
        axes.plot(*zip(*points, strict=True), "o--", mfc="white", label=name)
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="ranks",
        ylabel="epoch speed-up over the fastest one-rank run",
    )
    axes.set_title("Projected, without contention for memory", size=10)
    axes.set_xticks(counts, map(str, counts))
    axes.set_yticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}):
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(DOCS / "scaling.svg", metadata=metadata)
    return "scaling.svg"
