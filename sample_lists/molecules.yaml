# Molecular graphs: HDF5 files under $MOLECULES, whose arrays hold all their graphs end to end, beside their counts.
data_reader:
  batch_budget: {field: pos, max: 700, packs_per_step: 64}    # at most 700 atoms a pack
  reader:
    - name: hdf5
      role: train
      data_filedir: $MOLECULES
      data_file_pattern: "*.h5"
      validation_fraction: 0.1
      sample: row
      fields:
        pos: {counts: num_atoms, collate: concat}             # (atoms, 3)
        z: {counts: num_atoms, collate: concat, dtype: int64}
        # It is (edges, 2): PyTorch Geometric's edge_index is its transpose, and `ptr` is batch.offsets["pos"].
        edges: {counts: num_edges, collate: concat, index_into: pos, dtype: int64}
        energy: {dtype: float32}
