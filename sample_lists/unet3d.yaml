# MLPerf's UNet3D on KiTS19. $KITS holds the volumes, each (1, D, H, W) and of its own size, and train.txt and val.txt,
# whose lines are like "case_00000_x.npy case_00000_y.npy".
data_reader:
  reader:
    - name: numpy
      role: train
      sample_list: $KITS/train.txt
      batch_size_per_rank: 2
      last_batch: drop
      sample: file
      fields: &case
        data: {column: 0, channels: first}
        mask: {column: 1, kind: mask}
      transforms:
        - random_crop: {depth: 128, height: 128, width: 128, pad: 0, foreground: {field: mask, p: 0.4}}
        - depth_flip: {p: 0.33}
        - vertical_flip: {p: 0.33}
        - horizontal_flip: {p: 0.33}
    - name: numpy
      role: validate                    # whole volumes, so each field is a list
      sample_list: $KITS/val.txt
      batch_size_per_rank: 1
      last_batch: short
      sample: file
      fields: *case
