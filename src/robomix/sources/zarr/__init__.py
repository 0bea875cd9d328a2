"""Replay buffers in Zarr, as Diffusion Policy and UMI write them."""

from robomix.sources.zarr.source import ZarrSource

__all__ = ["ZarrSource"]
