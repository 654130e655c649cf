"""LBANN prototext, schemas and Caffe nets, compiled to a config."""
