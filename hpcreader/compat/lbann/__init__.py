"""LBANN's prototext, schemas and JAG metadata, compiled to the plain config."""
