"""What configs, schemas and prototext have in common: trees of text that knows where it was written."""
