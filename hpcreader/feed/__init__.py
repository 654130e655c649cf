"""Prefetch, the batch, the copy to the GPU, state and statistics."""
