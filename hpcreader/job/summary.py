"""The start-up summary."""

from typing import Any

from hpcreader.core.log import counted, log, size_text
from hpcreader.job.datasets.base import Dataset
from hpcreader.job.datasets.media import MediaDataset
from hpcreader.job.rank import Rank
from hpcreader.store.budget import MemoryBudget


def summarise(dataset: Dataset, space: MemoryBudget, rank: Rank) -> dict[str, Any]:
    """Log where the data lives and what would make it fit, and return this node's figures. Collective."""
    cluster, usage, placement = rank.cluster, dataset.usage(), dataset.placement
    usage["not_held"] = placement.local_count - usage["in_memory"] - usage["spilled"]
    nodes = [node for node in cluster.collect(usage if cluster.local_rank == 0 else None) if node]
    if cluster.rank:
        return usage
    nodes = nodes[:1] if placement.replicated else nodes
    total = {key: sum(node[key] for node in nodes) for key in ("memory", "spill", "in_memory", "spilled", "not_held")}
    forms = {node["hold"] for node in nodes if "hold" in node and node["in_memory"] + node["spilled"]}
    held = f", held {forms.pop() if len(forms) == 1 else 'partly decoded'}" if forms else ""
    where = "on each node" if placement.replicated else f"over {counted(cluster.nodes, 'node')}"
    roles = dataset.selection.roles
    sizes = " and ".join(f"{role}: {len(dataset.catalog) if i is None else len(i):,}" for role, i in roles.items())
    line = f"{sizes} samples; {size_text(total['memory'])} in memory {where}{held}"
    outside = total["spilled"] + total["not_held"] - len(dataset.files.skipped)
    if total["spilled"]:
        line += f"; {total['spilled'] / dataset.count:.0%} ({size_text(total['spill'])}) in {space.spill_dir}"
    if outside > total["spilled"]:
        line += f"; {(outside - total['spilled']) / dataset.count:.0%} will be read again from its files every epoch"
    if outside > 0:
        need = dataset.count * dataset.record_size() / cluster.nodes
        line += f". To fit, it needs {size_text(need)} of max_mem a node (now {size_text(space.limit)} for all roles)"
        line += ", or more nodes" + ("" if space.spill_dir else "; spill_dir would also help")
    elif isinstance(dataset, MediaDataset) and usage["hold"] != "decoded":
        line += f" (decoding it once would take {size_text(dataset.count * dataset.decoded_size / len(nodes))} a node)"
    log.info(line)
    for reason in dataset.files.skipped.values():
        log.warning(f"skipped {reason}")
    return usage
