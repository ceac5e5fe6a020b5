"""One chart of how many times faster than its peer each case is."""

import matplotlib.pyplot as plt


def draw(rows, path):
    rows = sorted((row for row in rows if row.ratio), key=lambda row: row.ratio)
    labels = [f"{row.case}\nbeside {row.beside.rpartition(':')[0]}".replace("`", "") for row in rows]
    plt.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "pond"})
    figure, axes = plt.subplots(figsize=(8, 0.42 * len(rows) + 0.6), layout="constrained")
    bars = axes.barh(
        labels, [row.ratio - 1 for row in rows], left=1, color=["#2a7f8f" if row.met else "#c9772e" for row in rows]
    )
    axes.bar_label(bars, [row.result + ("" if row.met else f" (target {row.target})") for row in rows], padding=3)
    axes.set(xscale="log", xlabel="times faster than the peer, on a log scale", xlim=(0.7, 2 * rows[-1].ratio))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if str(path).endswith(".svg") else None)
