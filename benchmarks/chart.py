"""The picture of the watch section: each ratio that has a target, and that target."""

from .report import number

_BAR, _INK = "#6aa6dd", "#1f2328"


def draw(rows, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.ratio_at_least]
    positions = range(len(rows))
    figure = Figure(figsize=(9, 1.4 + 0.36 * len(rows)), layout="constrained", facecolor="white")
    axes = figure.subplots()
    axes.barh(positions, [row.ratio for row in rows], height=0.7, color=_BAR)
    targets = [row.ratio_at_least for row in rows]
    axes.scatter(targets, positions, marker="|", s=300, color=_INK, label="target", zorder=3)
    ends = [max(row.ratio, row.ratio_at_least) for row in rows]
    for position, end, row in zip(positions, ends, rows, strict=True):
        text = f"{number(row.ratio)}: {number(row.ours)} beside {number(row.theirs)} {row.unit}"
        axes.annotate(text, (end, position), (6, 0), textcoords="offset points", va="center")
    labels = [f"{row.measure}, beside {row.beside}".replace("`", "") for row in rows]
    axes.set_yticks(positions, labels)
    axes.set(xlim=(0, max(ends) * 1.7), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("Their CPU per event, divided by ours")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)
    axes.legend(loc="lower right", frameon=False, markerscale=0.7)
    figure.suptitle("Times less client CPU per pod, with the dedup cache on")
    # Without a date or random ids, the file changes only when the figures do.
    with rc_context({"svg.hashsalt": "benchmarks"}):
        figure.savefig(path, metadata={"Date": None})
