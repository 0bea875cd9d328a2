"""FAST action tokens: a DCT over time, scaled and rounded, then BPE over the integers.

This package knows only arrays of normalized actions. Start reading at `core`.
"""

from robomix.tokenizer.arrays import Packed, check_scale
from robomix.tokenizer.blocks import Block, quantize_block
from robomix.tokenizer.core import Tokenizer
from robomix.tokenizer.dct import round_trip
from robomix.tokenizer.fitting import alphabet_of, with_reach_of
from robomix.tokenizer.processor import FastProcessor
from robomix.tokenizer.saving import check_encoding

__all__ = [
    "Block",
    "FastProcessor",
    "Packed",
    "Tokenizer",
    "alphabet_of",
    "check_encoding",
    "check_scale",
    "quantize_block",
    "round_trip",
    "with_reach_of",
]
