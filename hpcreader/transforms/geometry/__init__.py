"""Transforms that move pixels, and the masks and boxes with them."""
