"""Getting samples from the nodes that hold them to the rank that wants them."""
