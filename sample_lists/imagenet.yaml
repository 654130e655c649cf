# ILSVRC2012 with torchvision's classification recipe. $IMAGENET holds train/, val/ and lists/.
data_reader:
  mini_batch_size: 256
  last_batch: short
  reader:
    - name: image
      role: train
      sample_list: $IMAGENET/lists/train_sample_list.txt
      data_filename: $IMAGENET/lists/train_image_list.txt   # "name label" lines, in any order
      data_filedir: $IMAGENET/train
      num_labels: 1000
      transforms:
        - random_resized_crop: {height: 224, width: 224}
        - horizontal_flip: {p: 0.5}
        - normalize: &imagenet {means: [0.485, 0.456, 0.406], stddevs: [0.229, 0.224, 0.225]}
    - name: image
      role: validate
      data_filename: $IMAGENET/lists/val_image_list.txt     # alone, it is also the list
      data_filedir: $IMAGENET/val
      num_labels: 1000
      transforms:
        - resize: {size: 256}
        - center_crop: {height: 224, width: 224}
        - normalize: *imagenet
