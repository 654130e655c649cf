# The Well's turbulent_radiative_layer_2D: $WELL holds data/train and data/valid. Arrays are (trajectory, time, x, y).
data_reader:
  mini_batch_size: 32
  reader:
    - &well
      name: hdf5
      role: train
      data_filedir: $WELL/data/train
      data_file_pattern: "*.hdf5"
      last_batch: drop
      sample: window
      window: {axis: 1}                 # a window stays within its trajectory
      fields:                           # four steps in, and the next one out
        density: {path: t0_fields/density, offsets: "-3:1"}
        pressure: {path: t0_fields/pressure, offsets: "-3:1"}
        velocity: {path: t1_fields/velocity, offsets: "-3:1", channels: last}
        next_density: {path: t0_fields/density, offsets: 1}
        next_pressure: {path: t0_fields/pressure, offsets: 1}
        next_velocity: {path: t1_fields/velocity, offsets: 1, channels: last}
        tcool: scalars/tcool            # it has no time axis, so a sample gets its trajectory's
    - <<: *well
      role: validate
      data_filedir: $WELL/data/valid
      last_batch: pad
