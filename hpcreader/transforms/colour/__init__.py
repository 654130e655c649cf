"""Transforms of the colours of pixels. They keep the field's type."""
