"""What the HDF5 and NumPy sources share."""
