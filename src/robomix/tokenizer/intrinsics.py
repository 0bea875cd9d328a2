"""Machine operations that Numba's Python cannot express. LLVM lowers them for any processor.

Numba's cache watches only a kernel's own file. After a change here, delete `__pycache__`.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from robomix.base.jit import kernel
from robomix.tokenizer.arrays import Array

LANES = 64
TERMS = 32

# Callers leave out an intrinsic's first argument, which Numba's own types do not express.
intrinsic: Any = extending.intrinsic


def _address(context: Any, builder: Any, signature: Any, arguments: Any, at: int = 0) -> Any:
    """The address of `array[index]`, where these are the call's arguments `at` and `at + 1`."""
    array = context.make_array(signature.args[at])(context, builder, arguments[at])
    return builder.gep(array.data, [arguments[at + 1]])


@intrinsic
def equal_mask(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Bit i is set where `array[index + i] == value`. Reads `LANES` items, which must exist."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
        address = _address(context, builder, signature, arguments)
        items = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        first = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        return builder.bitcast(builder.icmp_unsigned("==", items, wanted), ir.IntType(LANES))

    return types.int64(array, types.intp, array.dtype), build


@intrinsic
def dot(typing: Any, left: Any, left_index: Any, right: Any, right_index: Any) -> Any:
    """The dot product of `TERMS` float64 items of two flattened arrays, from each index on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = ir.DoubleType()
        vector = ir.VectorType(number, TERMS)
        factors = [
            builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
            for address in (_address(context, builder, signature, arguments, at) for at in (0, 2))
        ]
        kind, freely = ir.FunctionType(number, [number, vector]), ("contract", "reassoc")
        add = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.fadd.v{TERMS}f64"
        )
        products = builder.fmul(*factors, flags=freely)
        return builder.call(add, [number(-0.0), products], fastmath=freely)

    return types.float64(left, types.intp, right, types.intp), build


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit, or 64 if there is none."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), build


@intrinsic
def highest_bit(typing: Any, bits: Any) -> Any:
    """The position of the highest set bit, or -1 if there is none."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(ir.IntType(64)(63), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), build


@intrinsic
def shift_left(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """`array[index : index + count] = array[index + 1 : index + 1 + count]`, without a copy."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _address(context, builder, signature, arguments)
        source = builder.gep(target, [cgutils.intp_t(1)])
        cgutils.raw_memmove(builder, target, source, arguments[2], array.dtype.bitwidth // 8)

    return types.void(array, types.intp, types.intp), build


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching item `index` of the flattened array. An index outside it is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = _address(context, builder, signature, arguments)
        # For reading, into every cache level, as data.
        builder.call(function, [builder.bitcast(address, kind.args[0]), word(0), word(3), word(1)])

    return types.void(array, types.intp), build


@kernel
def first_bits(count: int) -> int:
    """A mask of the first `count` lanes."""
    return -1 if count >= LANES else (1 << count) - 1


@kernel
def nonzero_mask(values: Array, start: int, count: int) -> int:
    """Bit i is set where i < `count` and `values[start + i]` is not zero."""
    if start + LANES <= len(values):
        return ~equal_mask(values, start, 0) & first_bits(count)
    mask = 0
    for at in range(count):
        mask |= (values[start + at] != 0) << at
    return mask
