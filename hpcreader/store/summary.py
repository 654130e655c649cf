"""The start-up summary."""

from hpcreader.core.errors import ReaderError
from hpcreader.core.log import counted, log, size_text
from hpcreader.store.budget import MemoryBudget
from hpcreader.store.store import Store


def summarise(store: Store, budget: MemoryBudget, damaged: list[ReaderError]) -> None:
    """Log where the data lives, and what would make it fit. Collective."""
    cluster, usage, placement = store.cluster, store.usage(), store.placement
    nodes = [node for node in cluster.collect(usage if cluster.local_rank == 0 else None) if node]
    if cluster.rank:
        return
    nodes = nodes[:1] if placement.replicated else nodes
    total = {key: sum(node[key] for node in nodes) for key in ("memory", "spill", "in_memory", "spilled", "not_held")}
    forms = {node["hold"] for node in nodes if "hold" in node and node["in_memory"] + node["spilled"]}
    held = f", held {forms.pop() if len(forms) == 1 else 'partly decoded'}" if forms else ""
    where = "on each node" if placement.replicated else f"over {counted(cluster.nodes, 'node')}"
    roles, count = store.selection.roles, store.selection.count
    sizes = " and ".join(f"{role}: {len(store.catalog) if i is None else len(i):,}" for role, i in roles.items())
    line = f"{sizes} samples; {size_text(total['memory'])} in memory {where}{held}"
    outside = total["spilled"] + total["not_held"] - len(store.files.skipped)
    if total["spilled"]:
        line += f"; {total['spilled'] / count:.0%} ({size_text(total['spill'])}) in {budget.spill_dir}"
    if outside > total["spilled"]:
        line += f"; {(outside - total['spilled']) / count:.0%} will be read again from its files every epoch"
    if outside > 0:
        need = count * store.record_size / cluster.nodes
        line += f". To fit, it needs {size_text(need)} of max_mem a node (now {size_text(budget.limit)} for all roles)"
        line += ", or more nodes" + ("" if budget.spill_dir else "; spill_dir would also help")
    elif store.decoder and usage["hold"] != "decoded":
        line += f" (decoding it once would take {size_text(count * store.decoder.decoded_size / len(nodes))} a node)"
    log.info(line)
    for reason in damaged:
        log.warning(f"skipped {reason}")
