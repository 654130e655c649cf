# 48 drawn pictures of three shapes to train on, and 24 more as HDF5 rows to test on.
data_reader:
  mini_batch_size: 8
  seed: 42
  reader:
    - name: image
      role: train
      sample_list: example/train_sample_list.txt
      label_filename: example/train_labels.txt
      transforms:
        - random_resized_crop: {height: 32, width: 32, scale_min: 0.6}
        - horizontal_flip: {p: 0.5}
        - normalize: {means: [0.5, 0.5, 0.5], stddevs: [0.25, 0.25, 0.25]}
    - name: hdf5
      role: test
      sample_list: example/test_list.txt
      sample: row
      fields: [data, label]
      transforms:
        - normalize: {means: [0.5, 0.5, 0.5], stddevs: [0.25, 0.25, 0.25]}
