"""python -m benchmarks.plot: draw docs/performance.png from the table in docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
PEERS = ("DataLoader", "h5py", "torchvision", "DALI", "SPDL", "Grain", "OpenCV", "dict", "numpy.load", "f[path]")

ratios: dict[str, float] = {}
for line in (DOCS / "performance.md").read_text().splitlines():
    cells = [cell.strip() for cell in line.split("|")[1:-1]]
    if len(cells) == 7 and cells[1].endswith("/s") and any(peer in cells[2] for peer in PEERS):
        work = cells[0].replace("`", "")
        ratios[work] = min(ratios.get(work, float("inf")), float(cells[4]))

figure, axes = plt.subplots(figsize=(9, 0.26 * len(ratios) + 1), layout="constrained")
colours = ["#2a6f97" if ratio >= 1 else "#c1666b" for ratio in ratios.values()]
bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
axes.bar_label(bars, [f"{ratio:,.{2 if ratio < 10 else 0}f}" for ratio in ratios.values()], padding=3, fontsize=8)
axes.axvline(2, color="grey", linestyle=":")
axes.set(xscale="log", xlabel="hpcreader's speed over the fastest peer's (dotted: twice)")
axes.set_xlim(min(ratios.values()) / 2, max(ratios.values()) * 3)
axes.margins(y=0.01)
axes.tick_params(labelsize=8)
axes.invert_yaxis()
figure.savefig(DOCS / "performance.png", dpi=100)
