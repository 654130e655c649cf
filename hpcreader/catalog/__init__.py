"""Lists and labels to packed arrays, and which records each sample needs."""
