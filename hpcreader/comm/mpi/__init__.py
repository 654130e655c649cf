"""The transport under srun and mpirun. It is the only importer of mpi4py, so importing any of it starts MPI."""
