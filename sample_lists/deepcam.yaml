# DeepCAM: one HDF5 file a sample under $DEEPCAM/train and $DEEPCAM/validation, with (768, 1152, 16) values and a mask.
# First make the statistics: hpcreader stats sample_lists/deepcam.yaml --out $DEEPCAM/moments.npz
data_reader:
  batch_size_per_rank: 2
  reader:
    - &climate
      name: hdf5
      role: train
      data_filedir: $DEEPCAM/train
      data_file_pattern: "*.h5"
      last_batch: drop
      sample: file
      fields:
        data: {path: climate/data, select: [":", ":", [0, 1, 2, 10]], channels: last}    # (4, 768, 1152)
        mask: {path: climate/labels_0, kind: mask}
      transforms:
        - normalize: {means: "$DEEPCAM/moments.npz:mean", stddevs: "$DEEPCAM/moments.npz:std"}
    - <<: *climate
      role: validate
      data_filedir: $DEEPCAM/validation
      last_batch: pad
