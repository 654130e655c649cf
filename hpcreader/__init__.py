"""A distributed sample-list data reader for MPI clusters."""
