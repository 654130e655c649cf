"""Replacing an attribute of a type that was written in C."""

import ctypes
import gc


def replace_attribute(owner: type, name: str, value: object) -> None:
    """Do what `setattr` refuses to do for such a type. It does not work for special methods."""
    (attributes,) = gc.get_referents(vars(owner))
    attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
