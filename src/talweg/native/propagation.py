"""The routine for `graph.unrolled.propagate`: a derivative sweep through an unrolled loop."""

from numba import types

from talweg.native.kernel import address_of_function
from talweg.native.pointers import floats_at, integers_at


def propagate(sizes: int, at_edges: int, at_weights: int, at_out: int) -> int:
    edge_count, weight_count, length = integers_at(sizes, 3)
    edges = integers_at(at_edges, (edge_count, 3))
    weights, out = floats_at(at_weights, weight_count), floats_at(at_out, length)
    for i in range(len(edges)):
        weight, flow = weights[edges[i, 0]], out[edges[i, 1]]
        if weight != 0 and flow != 0:  # As in `chain`, zero times anything is zero.
            out[edges[i, 2]] += weight * flow
    return 0


def address_of_propagate() -> int:
    return address_of_function(propagate, types.int64(*[types.int64] * 4))
