"""Rows of image, question and answer, for co-training."""

from robomix.sources.vqa.source import VqaSource, open_vqa, wrap_dataset

__all__ = ["VqaSource", "open_vqa", "wrap_dataset"]
