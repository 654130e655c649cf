# FourCastNet's ERA5: a file a year under $ERA5/train and $ERA5/test, each with `fields` of (1460, 21, 721, 1440).
data_reader:
  batch_size_per_rank: 1
  reader:
    - &era5
      name: hdf5
      role: train
      data_filedir: $ERA5/train
      data_file_pattern: "*.h5"
      last_batch: drop
      sample: window                    # a year's last row has no target, so it is no sample
      fields:
        input: {path: fields, select: &region ["0:20", "0:720"]}
        target: {path: fields, select: *region, offsets: 1}
        orography: {file: $ERA5/static/orography.h5, path: orog, select: ["0:720"]}
      transforms:
        - normalize:                    # the files have all 21 channels, and get the fields' `select`
            means: $ERA5/stats/global_means.npy
            stddevs: $ERA5/stats/global_stds.npy
            fields: [input, target]
    - <<: *era5
      role: validate
      data_filedir: $ERA5/test
      last_batch: pad
