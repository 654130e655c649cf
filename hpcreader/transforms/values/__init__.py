"""Transforms that put a field's values on another scale, as float32."""
