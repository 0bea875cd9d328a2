"""HDF5 datasets as robomimic, MimicGen, LIBERO, robosuite and ALOHA write them."""

from robomix.sources.hdf5.source import Hdf5Source

__all__ = ["Hdf5Source"]
