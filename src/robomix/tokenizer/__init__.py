"""FAST action tokens: a DCT over time, scaled and rounded, then BPE over the integers."""

from robomix.tokenizer.blocks import Block, quantize_block
from robomix.tokenizer.core import Tokenizer
from robomix.tokenizer.packed import Packed
from robomix.tokenizer.processor import FastProcessor

__all__ = ["Block", "FastProcessor", "Packed", "Tokenizer", "quantize_block"]
