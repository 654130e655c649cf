# C3D on UCF-101, with video-caffe's settings. $UCF101 holds videos/, and lists/ of "path start label" lines.
data_reader:
  mini_batch_size: 50
  last_batch: short
  reader:
    - name: video
      role: train
      data_filename: $UCF101/lists/train.txt
      data_filedir: $UCF101/videos
      num_labels: 101
      new_length: 16
      transforms:
        - resize: {height: 128, width: 171}
        - random_crop: {height: 112, width: 112}
        - horizontal_flip: {p: 0.5}
        - subtract_mean: &ucf101 {means: [102, 98, 90]}   # red, green, blue
    - name: video
      role: validate
      data_filename: $UCF101/lists/test.txt
      data_filedir: $UCF101/videos
      num_labels: 101
      new_length: 16
      transforms:
        - resize: {height: 128, width: 171}
        - center_crop: {height: 112, width: 112}
        - subtract_mean: *ucf101
