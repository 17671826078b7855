"""The side-by-side table and the chart."""

from typing import NamedTuple

import numpy as np

from .cases import Case
from .measure import LIMIT, OURS, REFERENCE, RIVALS


class Result(NamedTuple):
    case: Case
    seconds: dict
    peak_bytes: dict


def table(results):
    """Markdown. A rival's cell is its time over ours, in bold where it is faster."""
    from tabulate import tabulate

    rows = []
    for case, seconds, memory in results:
        ours = seconds[OURS]
        row = {"Case": case.name, OURS: _duration(ours)}
        for name in RIVALS:
            if name in seconds:
                ratio = seconds[name] / ours
                text = f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"
                row[name] = f"**{text}**" if ratio < 0.995 else text
        if LIMIT in seconds:
            row["Of limit"] = f"{seconds[LIMIT] / ours:.0%}"
        if not case.container:  # tracemalloc cannot see other libraries' allocators
            names = (
                name
                for name in (OURS, REFERENCE, "NumPy", "scanpy", "tabmat")
                if name in memory
            )
            megabytes = (memory[name] / 1e6 for name in names)
            row["Extra MB (ref.)"] = "{:.1f} ({:.1f})".format(*megabytes, np.nan)
        rows.append(row)
    order = ["Case", OURS, *RIVALS, "Of limit", "Extra MB (ref.)"]
    headers = [name for name in order if any(name in row for row in rows)]
    cells = [[row.get(name, "") for name in headers] for row in rows]
    return tabulate(cells, headers, tablefmt="github", disable_numparse=True)


def _duration(seconds):
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def save_chart(results, path):
    """One panel a case, with a bar for each contender on a linear scale."""
    from matplotlib.figure import Figure

    n_columns = min(3, len(results))
    n_rows = -(-len(results) // n_columns)
    figure = Figure(figsize=(4 * n_columns, 1.9 * n_rows + 0.4), layout="constrained")
    figure.suptitle("Time of one call, checks included (shorter is better)")
    for number, (case, seconds, _) in enumerate(results, 1):
        axes = figure.add_subplot(n_rows, n_columns, number)
        names = [name for name in (OURS, *RIVALS, LIMIT) if name in seconds]
        labels = ["scikit-learn" if name == REFERENCE else name for name in names]
        colours = [{OURS: "#d95f02", LIMIT: "#d9d9d9"}.get(x, "#7f9fbf") for x in names]
        bars = axes.barh(labels, [seconds[name] for name in names], color=colours)
        axes.bar_label(bars, [_duration(seconds[name]) for name in names], padding=3)
        axes.set_title(case.name, loc="left", fontweight="bold", fontsize=9)
        axes.set(xticks=[], xlim=(0, 1.4 * max(seconds.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
