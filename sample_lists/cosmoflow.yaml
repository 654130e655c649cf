# CosmoFlow: one universe an HDF5 file, under $COSMOFLOW/train and $COSMOFLOW/validation.
data_reader:
  batch_size_per_rank: 1
  reader:
    - name: hdf5
      role: train
      data_filedir: $COSMOFLOW/train
      data_file_pattern: "*.hdf5"
      sample: file
      last_batch: drop
      fields: &universe
        data: full                                   # int16 counts, which stay half the size of floats until used
        response: {path: unitPar, dtype: float32}
    - name: hdf5
      role: validate
      data_filedir: $COSMOFLOW/validation
      data_file_pattern: "*.hdf5"
      sample: file
      last_batch: pad
      fields: *universe
