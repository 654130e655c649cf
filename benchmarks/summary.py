"""python -m benchmarks.summary: fill the manual's tables, and draw its plot, from benchmarks/results.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.report import saved

ROOT = Path(__file__).parents[1]
FROM_FILE, FASTEST = "DataLoader + h5py", ""
ROWS, CROPS = "3 KiB rows of HDF5", "JPEGs cropped to 224, held decoded"
WEATHER, PATCHES = "Windows of 6 weather fields", "128³ patches around the foreground"
FIRST_EPOCH = "preload in the background: open and the first epoch"

#: For each table, its lines: a label, the benchmark's name for the work, and how the peer's name begins.
TABLES = {
    "arrays": [
        ("256-byte rows of HDF5", "tiny", FROM_FILE),
        (ROWS, "small", FROM_FILE),
        ("The same, beside a peer that holds it all", "small", "DataLoader, whole"),
        ("The same, when that peer gathers whole batches", "small", "DataLoader in memory"),
        ("The same rows with pad, crop and flip", "3x32x32 rows with pad, crop and flip, one core", FASTEST),
        ("16 MiB volumes", "volume", FROM_FILE),
        ("An HDF5 file for each sample", "HDF5 files, 9,600 samples", FASTEST),
        ("Rows of a `.npy` file", ".npy rows, 9,600 samples", FASTEST),
    ],
    "science": [
        (WEATHER, "windows of 6 rows of 20x180x360", FROM_FILE),
        (PATCHES, "128^3 foreground patches with flips", FASTEST),
        ("Graphs of about 50 nodes", "graphs of about 50 nodes", FASTEST),
        ("Sequences of 2,049 tokens", "2,049 tokens from 4.0 GB", FASTEST),
    ],
    "images": [
        (CROPS, "images held decoded, to uint8", FASTEST),
        ("The same JPEGs, held encoded", "images held encoded, to uint8", FASTEST),
        ("The first epoch, with `preload: background`", FIRST_EPOCH, FASTEST),
        ("The same, in memory that was just used", f"{FIRST_EPOCH}, in memory that was just used", FASTEST),
        ("Images with masks", "image and mask, resized crop", FASTEST),
        ("Detection with SSD's augmentation", "SSD 300, held decoded", FASTEST),
        ("Your own Python function", "a `call` of 100 strokes in Python, on 224x224 JPEGs", "DataLoader"),
        ("Video clips, held decoded", "16-frame clips, held decoded", FASTEST),
        ("Video clips, held encoded", "16-frame clips, held encoded", FASTEST),
    ],
    "beyond": [
        ("3 KiB rows, a tenth in memory", "small, a tenth in memory, the rest read again", FROM_FILE),
        ("Weather windows, a tenth in memory", "windows of 6 rows of 20x180x360, a tenth in memory", FROM_FILE),
        ("Patches, none in memory", "128^3 foreground patches with flips, none in memory", FASTEST),
        ("3 KiB rows on two hosts", "small, two hosts, direct", FROM_FILE),
        ("688 KiB fields on two hosts", "field, two hosts, direct", FROM_FILE),
        ("The same with `copies: node`", "field, two hosts, copies: node", FROM_FILE),
    ],
}
HEADLINES = ROWS, WEATHER, PATCHES, "Graphs of about 50 nodes", CROPS, "The same JPEGs, held encoded"
TITLES = {
    "arrays": "Arrays",
    "science": "Windows, patches, graphs and tokens",
    "images": "Images and video",
    "beyond": "Beyond memory, and between hosts",
}

results = [line.strip("| ").split(" | ") for table in saved().values() for line in table.splitlines()[2:]]


def result(work: str, peer: str) -> tuple[str, str, float]:
    _, ours, against, _, ratio, *_ = next(row for row in results if row[0] == work and row[2].startswith(peer))
    return ours, against, float(ratio)


def times(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}x"


def table(lines: list[tuple[str, str, str]]) -> str:
    measured = ((label, *result(work, peer)) for label, work, peer in lines)
    body = "".join(f"| {label} | {ours} | {against} | {times(ratio)} |\n" for label, ours, against, ratio in measured)
    return f"| Data | hpcreader | Peer | Speed over the peer's |\n|---|---|---|---|\n{body}"


def fill(page: Path, tables: dict[str, list[tuple[str, str, str]]]) -> None:
    """A table's place is marked by a comment with its name."""
    place = r"(<!-- (\w+) -->\n\n)((\|.*\n)+\n)?"
    page.write_text(re.sub(place, lambda found: found[1] + table(tables[found[2]]) + "\n", page.read_text()))


def draw(path: Path) -> None:
    heights = [len(lines) for lines in TABLES.values()]
    figure = plt.figure(figsize=(8, 0.24 * sum(heights) + 2), layout="constrained")
    panels = figure.subplots(len(TABLES), sharex=True, height_ratios=heights)
    for axes, (name, lines) in zip(panels, TABLES.items(), strict=True):
        ratios = {label.replace("`", ""): result(work, peer)[2] for label, work, peer in lines}
        colours = ["#2a6f97" if ratio >= 1 else "#c1666b" for ratio in ratios.values()]
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
        axes.bar_label(bars, list(map(times, ratios.values())), padding=3, fontsize=8)
        axes.axvline(2, color="grey", linestyle=":")
        axes.set_title(TITLES[name], loc="left", fontsize=10)
        axes.tick_params(labelsize=8)
        axes.invert_yaxis()
    axes.set(xscale="log", xlim=(0.1, 1000), xlabel="hpcreader's speed over the peer's (dotted: twice)")
    figure.savefig(path, dpi=100)


fill(ROOT / "docs" / "performance.md", TABLES)
fill(ROOT / "README.md", {"headlines": [line for lines in TABLES.values() for line in lines if line[0] in HEADLINES]})
draw(ROOT / "docs" / "performance.png")
