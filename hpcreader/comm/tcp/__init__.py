"""The transport under torchrun, which needs no MPI: sockets between ranks that torch's own store has introduced."""
