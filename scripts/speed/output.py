"""The rows of a benchmark as Markdown and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from .case import Report
from .figures import Figure

FIGURE_HEADER = "| what | figure | target |\n|---|---|---|"
SWEEP_HEADER = (
    "| workload | side | candidates timed | seconds | times jaxhpo's | accuracy (jaxhpo's) "
    "| host GB | jaxhpo's details |\n" + "|---" * 8 + "|"
)


def figure_line(figure: Figure) -> str:
    """Return one row of a table of figures."""
    value = "not installed:" if figure.value is None else f"{float(f'{figure.value:.4g}'):g}"
    bounds = {"at least": figure.least, "at most": figure.most}
    target = [f"{word} {bound:.4g}" for word, bound in bounds.items() if bound is not None]
    verdict = {True: ["met"], False: ["missed"], None: []}[figure.met]
    return f"| {figure.name} | {value} {figure.unit} | {', '.join(target + verdict)} |"


def sweep_line(row: Report) -> str:
    """Return one row of the table of sweeps."""
    if "skipped" in row:
        return f"| {row['workload']} | {row['side']} | skipped: {row['skipped']} |" + " |" * 5
    details = ""
    if "split" in row:
        parts = [
            f"{name} {row['split'][name]:.1f} s" for name in ("tracing", "compiling", "training")
        ]
        parts += [f"lanes {row['lanes']}", f"padding {row['padding']:.0%}"]
        details = ", ".join([*parts, f"{row['rate_share']:.1%} of the product rate"])
    cells = [
        row["workload"],
        row["side"],
        f"{row['timed']} of {row['candidates']}",
        f"{row['seconds']:.1f}",
        f"{row['ratio']:.2f}" if "ratio" in row else "",
        f"{row['accuracy']:.3f}" + (f" ({row['our_accuracy']:.3f})" if "ratio" in row else ""),
        f"{row['memory'] / 1e9:.1f}",
        details,
    ]
    return f"| {' | '.join(cells)} |"


def plot(rows: Sequence[Report], title: str, path: Path) -> None:
    """Draw each peer's time over jaxhpo's."""
    import matplotlib.figure

    peers = [row for row in rows if "ratio" in row and not row["side"].startswith("jaxhpo")]
    workloads = list(dict.fromkeys(row["workload"] for row in peers))
    size = 8, 1.6 + 0.32 * len(workloads)
    figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    for side, marker in zip(sorted({row["side"] for row in peers}), "osD^vP*X", strict=False):
        own = [row for row in peers if row["side"] == side]
        places = [workloads.index(row["workload"]) for row in own]
        axes.scatter([row["ratio"] for row in own], places, label=side, marker=marker)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="the peer's time over jaxhpo's (right of 1: jaxhpo is faster)")
    axes.set_yticks(range(len(workloads)), workloads)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_title(title)
    if peers:
        figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=90)
