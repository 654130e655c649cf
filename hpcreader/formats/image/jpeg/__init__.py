"""JPEG. libjpeg tells only its first complaint, so a file is believed only once it decodes with none."""

from hpcreader.formats.image.jpeg.decoding import SIGNATURE, decode

__all__ = ["SIGNATURE", "decode"]
