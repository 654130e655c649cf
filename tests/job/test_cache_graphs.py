"""hpcreader.cache of PyTorch Geometric's graphs, against that library's own batches."""

import pickle

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.loader.dataloader import Collater

import hpcreader

COUNT = 100


class Bipartite(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == "edge_index":
            return torch.tensor([[len(self.left)], [len(self.right)]])
        return len(self.left) if key in ("root", "roots") else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        return {"summary": None, "roots": None, "wide": 1}.get(key, super().__cat_dim__(key, value, *args, **kwargs))


def parts(i, nodes=None):
    generator, nodes = torch.Generator().manual_seed(i), i % 7 if nodes is None else nodes
    edges = torch.randint(max(1, nodes), (2, i % 5 * bool(nodes)), generator=generator)
    return torch.rand(nodes, 3, generator=generator), edges


def molecule(i):
    x, edges = parts(i)
    tensors = {"y": torch.tensor([[i, 0.5]]), "pos": x[:, :2], "z": x[:, 0].long(), "face": edges[[0, 1, 0]]}
    others = {"energy": i / 3, "charge": i, "smiles": "Cé" * (i % 3), "tags": [i] * (i % 3), "array": np.arange(i % 4)}
    return Data(x, edges, torch.ones(edges.shape[1], 2) * i, **tensors, **others, step=torch.tensor(i))


def bipartite(i):
    left, edges = parts(i, 1 + i % 7)
    own = {"summary": torch.ones(2) * i, "wide": torch.ones(2, i % 3, 4), "root": i % 2, "roots": torch.tensor([0, i])}
    return Bipartite(edge_index=edges, left=left, right=torch.ones(9 + i % 2), num_nodes=len(left), **own)


def rarely_odd(i):
    """No item among those that are tried first has an index that is not a node's."""
    x, edges = parts(i, 4)
    return Data(x, edges, part_index=torch.tensor([-1 if i == 50 else 2]), sub_batch=torch.tensor([0, i % 3]))


KINDS = {
    "molecules": molecule,
    "only a count of nodes": lambda i: Data(edge_index=parts(i)[1], num_nodes=i % 7),
    "bipartite": bipartite,
    "rarely odd": rarely_odd,
}


def plain(value):
    if isinstance(value, Data):
        return type(value).__name__, {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.dtype, tuple(value.shape), value.tolist()
    return type(value), value


def check(role, graphs):
    batches = list(role)
    for batch in batches:
        expected = Batch.from_data_list([graphs[i] for i in batch.ids])
        assert isinstance(batch, Batch) and batch.num_graphs == expected.num_graphs
        assert plain(batch) == plain(expected) and batch.edge_index.is_contiguous()
        assert plain(batch.to_data_list()) == plain(expected.to_data_list())
    assert sorted(i for batch in batches for i in batch.ids.tolist()) == list(range(len(graphs)))
    return batches


@pytest.mark.parametrize("kind", KINDS)
def test_batches_equal_the_librarys_own(kind):
    graphs = list(map(KINDS[kind], range(COUNT)))
    with hpcreader.cache(graphs, mini_batch_size=33, last_batch="short", device="cpu") as train:
        batches, record = check(train, graphs), train.data.record
    step, batch = next(pair for pair in enumerate(batches) if 50 in pair[1].ids)
    for source in record, {"mini_batch_size": 33, "last_batch": "short"}:
        assert plain(hpcreader.replay(source, dataset=graphs, epoch=0, step=step)) == plain(batch)
    assert (batch.epoch, batch.names[0], batch.valid.all()) == (0, f"list:{batch.ids[0]}", True)
    for other in batch.clone(), batch.to("cpu"), pickle.loads(pickle.dumps(batch)):
        assert plain(other) == plain(batch) and plain(other[0]) == plain(batch[0])


def test_graphs_that_are_not_held_are_read_again():
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(list(map(rarely_odd, range(COUNT))))
    with hpcreader.cache(dataset, mini_batch_size=50, device="cpu", threads=1, max_mem=0) as train:
        check(train, dataset)


def test_graphs_may_be_parts_of_an_item():
    items = [(molecule(i), i, {"other": bipartite(i)}) for i in range(COUNT)]
    with hpcreader.cache(items, mini_batch_size=COUNT, device="cpu") as train:
        [batch] = train
    expected = Collater(items)([items[i] for i in batch.ids])
    for ours in batch, batch.to("cpu"):
        assert plain([*ours[:2], ours[2]["other"]]) == plain([*expected[:2], expected[2]["other"]])
    assert batch.valid.all()


def test_a_call_may_drop_nodes_and_add_attributes():
    def first_two(sample, rng):
        edges = sample["edge_index"]
        return {"x": sample["x"][:2], "edge_index": edges[(edges < 2).all(axis=1)], "weight": np.float32(sample.id)}

    graphs = [Data(*parts(i)) for i in range(COUNT)]
    kept = [graph.subgraph(torch.arange(min(2, graph.num_nodes))) for graph in graphs]
    for i, graph in enumerate(kept):
        graph.weight = torch.tensor(float(i))
    steps = [{"call": {"function": first_two, "ragged": ["x", "edge_index"]}}]
    with hpcreader.cache(graphs, mini_batch_size=50, transforms=steps, device="cpu") as train:
        check(train, kept)


def test_a_batch_budget_counts_nodes():
    graphs, budget = list(map(molecule, range(COUNT))), {"field": "x", "max": 20, "packs_per_step": 1}
    with hpcreader.cache(graphs, batch_budget=budget, device="cpu") as train:
        batches, record = check(train, graphs), train.data.record
    sizes = [batch.num_nodes for batch in batches]
    assert max(sizes) == 20 and np.mean(sizes) > 15
    for source in record, {"batch_budget": budget}:
        assert plain(hpcreader.replay(source, dataset=graphs, epoch=0, step=2)) == plain(batches[2])


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (lambda i: HeteroData(), "HeteroData cannot be stored.*to_homogeneous"),
        (lambda i: Data(x=torch.eye(2).to_sparse()), '"x" .* cannot be stored'),
        (lambda i: Data(x=torch.eye(2), meta={"a": 1}), '"meta" is a dict that cannot be stored'),
        (lambda i: Data(x=torch.eye(2), y=i if i == 50 else None), r"item 50: one graph has .*\['x', 'y'\]"),
        (lambda i: Data(x=torch.eye(2), y=i if i == 50 else "a"), 'item 50: .*"y" must be of one kind'),
        (lambda i: Data(x=torch.eye(2)) if i != 50 else 1, "a graph in only some"),
        (lambda i: Data(x=torch.eye(1 + i % 2)), '"x" .* only that may vary'),
    ],
)
def test_what_cannot_be_joined_is_explained(item, words):
    with pytest.raises(hpcreader.ReaderError, match=words):
        hpcreader.cache(list(map(item, range(COUNT))), mini_batch_size=10, device="cpu")
