"""Carrying out plans on a GPU, which reads the node's store where it lies."""
