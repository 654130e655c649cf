"""Tar shards of images, whose members group into samples by name, as in WebDataset. They are never unpacked."""
