"""Text to a frozen, typed config. Prototext, Caffe nets and schemas compile to the same one."""

from hpcreader.config.load import load_config
from hpcreader.config.model import Config
from hpcreader.config.paths import expand_path

__all__ = ["Config", "expand_path", "load_config"]
