"""Image arrays in HDF5 files."""

from wavecnn.io.hdf5.arrays import FORMAT
from wavecnn.io.hdf5.creation import create_hdf5_file

__all__ = ["FORMAT", "create_hdf5_file"]
