"""The `short` encoding: round a coefficient the other way where that saves enough tokens.

Each coefficient may take the integer below it or the one above. A search over the vocabulary
looks for the ids with the least `tokens + ERROR_WEIGHT * squared error`, with the error in steps
of 1 / scale. They are ordinary ids, which any FAST decoder reads.

The search is dynamic programming over positions, with two shortcuts. It crosses a stretch of
zeros in one step. And it starts no token at a position if a later one was reached as cheaply,
which is rarely wrong and saves most of the work.
"""

from typing import NamedTuple

import numpy as np

from robomix.base.jit import kernel
from robomix.tokenizer.arrays import Array, Packed, offsets_of
from robomix.tokenizer.vocabulary import Vocabulary

# These three decide the ids, so a change needs a new name for the encoding.
ERROR_WEIGHT = 1.0
# A coefficient this near an integer is never rounded away from it, so padding stays exactly zero.
SETTLED = 0.02
# Near zero the margin is wider: leaving zero rarely saves a token, and trying it is slow.
SETTLED_AT_ZERO = 0.15

_GAP = 2**18


class Trie(NamedTuple):
    """The tokens, with one edge for a nonzero value and the zeros before it. Node 0 is root."""

    edge_starts: Array  # per node, into `edges`
    edges: Array  # rising `zeros * _GAP + value`
    children: Array
    end_starts: Array  # per node, into `ends`
    ends: Array  # (trailing zeros, id) of the tokens that end here, by rising zeros


def build_trie(vocabulary: Vocabulary) -> Trie:
    """The trie of all tokens."""
    edges: list[dict[int, int]] = [{}]
    ends: list[list[tuple[int, int]]] = [[]]
    for token in np.flatnonzero(vocabulary.token_lengths).tolist():
        values, node, spelled = vocabulary.coefficients(token), 0, 0
        for at in np.flatnonzero(values).tolist():
            node = edges[node].setdefault((at - spelled) * _GAP + int(values[at]), len(edges))
            if node == len(edges):
                edges.append({})
                ends.append([])
            spelled = at + 1
        ends[node].append((len(values) - spelled, token))
    labels, children = zip(*(edge for node in edges for edge in sorted(node.items())), strict=True)
    return Trie(
        offsets_of(list(map(len, edges))),
        np.array(labels, np.int64),
        np.array(children, np.int64),
        offsets_of(list(map(len, ends))),
        np.array([end for node in ends for end in sorted(node)], np.int64),
    )


def encode(exact: Array, nearest: Array, width: int, trie: Trie, alphabet: Array) -> Packed:
    """Ids for (n, frequency, dims) coefficients, given both unrounded and as encodable integers."""
    count, steps, _ = exact.shape
    ids, offsets = np.empty(count * steps * width, np.int32), np.zeros(count + 1, np.int64)
    for row in range(count):
        choices = _choices(exact[row], nearest[row], width, alphabet[0], alphabet[-1])
        offsets[row + 1] = _search(*choices, trie, ids, offsets[row])
    return Packed.of(ids[: offsets[-1]].copy(), offsets)


@kernel
def _choices(exact: Array, nearest: Array, width: int, low: int, high: int) -> tuple[Array, Array]:
    """List the values that each position of one chunk may take.

    Returns `(positions, 2)` values and `(positions,)` extra costs. The first value is the nearest
    integer. The second is the other rounding, or the same value if that is not allowed, and the
    extra cost is for choosing it.
    """
    values = np.zeros((len(exact) * width, 2), np.int64)
    extra = np.zeros(len(values))
    for frequency in range(len(exact)):
        for dim in range(exact.shape[1]):
            at, value = frequency * width + dim, nearest[frequency, dim]
            error = exact[frequency, dim] - value
            other = value + 1 if error > 0 else value - 1
            values[at, 0] = values[at, 1] = value
            if abs(error) > (SETTLED if value else SETTLED_AT_ZERO) and low <= other <= high:
                values[at, 1], extra[at] = other, ERROR_WEIGHT * max(1 - 2 * abs(error), 0.0)
    return values, extra


@kernel
def _search(values: Array, extra: Array, trie: Trie, ids: Array, end: int) -> int:
    """Write one chunk's ids from `end` on, and return where they end."""
    size = len(values)
    zero_cost, zeros_until, next_value = _stretches(values, extra)
    # The least cost of reaching each position.
    best = np.zeros(size + 1)
    # For the cheapest path to each position: its token count, and its last token's start and id.
    steps = np.zeros((size + 1, 3), np.int64)
    paths, costs = np.zeros((2 * size + 1, 2), np.int64), np.zeros(2 * size + 1)
    best[1:] = np.inf
    leader = reached = 0  # The cheapest position ahead, and the furthest.
    for start in range(size):
        if leader <= start:
            leader = start + 1
            for later in range(start + 2, reached + 1):
                leader = later if best[later] <= best[leader] else leader
        if best[start] >= best[leader]:
            continue
        paths[0, 0], paths[0, 1], costs[0], pending = 0, start, best[start] + 1, 1
        while pending:
            pending -= 1
            node, at = paths[pending, 0], paths[pending, 1]
            cost = costs[pending] - zero_cost[at]
            for ending in range(trie.end_starts[node], trie.end_starts[node + 1]):
                stop = at + trie.ends[ending, 0]
                if stop > zeros_until[at]:
                    break
                if cost + zero_cost[stop] < best[stop]:
                    best[stop], steps[stop, 0] = cost + zero_cost[stop], steps[start, 0] + 1
                    steps[stop, 1], steps[stop, 2] = start, trie.ends[ending, 1]
                    leader = stop if best[stop] < best[leader] else leader
                    reached = max(reached, stop)
            first, last = trie.edge_starts[node], trie.edge_starts[node + 1]
            longest_gap = (trie.edges[last - 1] + _GAP // 2) // _GAP if first < last else -1
            position = next_value[at]
            while position <= min(zeros_until[at], at + longest_gap, size - 1):
                for choice in range(1 + (values[position, 0] != values[position, 1])):
                    edge = _find(trie.edges, first, last, position - at, values[position, choice])
                    if edge >= 0:
                        paths[pending, 0], paths[pending, 1] = trie.children[edge], position + 1
                        costs[pending] = cost + zero_cost[position] + choice * extra[position]
                        pending += 1
                position = next_value[position + 1]
    return _write_back(steps, ids, end)


@kernel
def _stretches(values: Array, extra: Array) -> tuple[Array, Array, Array]:
    """Precompute three arrays that let the search cross a stretch of zeros in one step.

    For each position they give: the total cost of choosing zero wherever possible before it, the
    next position that cannot be zero, and the next position that can be nonzero.
    """
    size = len(values)
    zero_cost = np.zeros(size + 1)
    for at in range(size):
        zero_cost[at + 1] = zero_cost[at] + (0.0 if values[at, 1] else extra[at])
    zeros_until, next_value = np.zeros(size + 1, np.int64), np.zeros(size + 1, np.int64)
    zeros_until[size] = next_value[size] = size
    for at in range(size - 1, -1, -1):
        zeros_until[at] = at if values[at, 0] and values[at, 1] else zeros_until[at + 1]
        next_value[at] = at if values[at, 0] or values[at, 1] else next_value[at + 1]
    return zero_cost, zeros_until, next_value


@kernel
def _find(edges: Array, first: int, last: int, zeros: int, value: int) -> int:
    """The edge for `zeros` zeros and then `value`, or -1."""
    label, size = zeros * _GAP + value, last - first if value else 1
    while size > 1:
        first += size // 2 * (edges[first + size // 2] <= label)
        size -= size // 2
    return first if edges[first] == label else -1


@kernel
def _write_back(steps: Array, ids: Array, end: int) -> int:
    at = len(steps) - 1
    while at:
        ids[end + steps[at, 0] - 1] = steps[at, 2]
        at = steps[at, 1]
    return end + steps[-1, 0]
