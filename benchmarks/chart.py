"""Draw the ratios in `docs/benchmarks.md`: `python -m benchmarks.chart`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
ROW = re.compile(
    r"^\| ([^|]+) \| [^|]+ \| ([^|]+): [^|]+ \| ([\d,.]+)x \| ([\d.]+x)(, \*\*missed\*\*)? \|$", re.MULTILINE
)


def draw(path):
    rows = sorted(
        (float(ratio.replace(",", "")), *rest)
        for *rest, ratio in (m.group(1, 2, 4, 5, 3) for m in ROW.finditer(PAGE.read_text()))
    )
    plt.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "pond"})
    figure, axes = plt.subplots(figsize=(8, 0.4 * len(rows) + 0.6), layout="constrained")
    for ratio, case, peer, target, missed in rows:
        label = f"{case}\nbeside {peer}".replace("`", "")
        bar = axes.barh(label, ratio - 1, left=1, color="#c9772e" if missed else "#2a7f8f")
        axes.bar_label(bar, [f"{ratio:g}x" + (f" (misses {target})" if missed else "")], padding=3)
    axes.set(xscale="log", xlabel="times faster than the peer, on a log scale", xlim=(0.7, 2 * rows[-1][0]))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


if __name__ == "__main__":
    draw(PAGE.with_suffix(".svg"))
