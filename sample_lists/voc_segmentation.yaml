# PASCAL VOC's segmentation. $VOC is the folder VOC2012. Make train_pairs.txt there, and val_pairs.txt likewise:
#   sed 's|.*|JPEGImages/&.jpg SegmentationClass/&.png|' ImageSets/Segmentation/train.txt > train_pairs.txt
data_reader:
  mini_batch_size: 16
  reader:
    - name: image
      role: train
      sample_list: $VOC/train_pairs.txt
      last_batch: drop
      fields: &pair
        data: {column: 0}
        mask: {column: 1, kind: mask}   # the palette's ids, with 255 for the borders
      transforms:
        - random_resized_crop: {height: 480, width: 480, scale_min: 0.25}
        - horizontal_flip: {p: 0.5}
        - normalize: &imagenet {means: [0.485, 0.456, 0.406], stddevs: [0.229, 0.224, 0.225]}
    - name: image
      role: validate                    # whole images, so each field is a list
      sample_list: $VOC/val_pairs.txt
      last_batch: short
      fields: *pair
      transforms:
        - normalize: *imagenet
