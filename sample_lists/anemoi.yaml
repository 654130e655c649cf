# An Anemoi data set: $ANEMOI is a Zarr store with `data` of (dates, variables, ensemble, points).
# It needs the extra "zarr". To share each sample's points among 4 ranks:
#   --set ranks_per_replica=4 --set 'shard={grid: [4]}'
data_reader:
  batch_size_per_rank: 1
  reader:
    - &anemoi
      name: zarr
      role: train
      data_filename: $ANEMOI
      last_batch: drop
      sample: window                    # none spans a date that the store lists as missing
      window: {time: dates, step: 6h, range: [null, 2021]}
      fields:
        input: {path: data, select: [":", 0], offsets: [-1, 0]}    # (2, variables, points)
        target: {path: data, select: [":", 0], offsets: 1}         # (variables, points)
      transforms:
        - normalize: {means: "$ANEMOI:mean", stddevs: "$ANEMOI:stdev", fields: [input, target]}
    - <<: *anemoi
      role: validate
      last_batch: pad
      window: {time: dates, step: 6h, range: [2021, 2022]}
