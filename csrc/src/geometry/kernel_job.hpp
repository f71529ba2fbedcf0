// The arguments of the CPU kernels that iterate over binned atoms.
#pragma once

#include "geometry/bin_view.hpp"
#include "simd/scratch.hpp"

namespace vacform {

/// The first argument of every kernel that searches for neighbours.
struct KernelJob {
    const BinView& bins;
    std::int32_t max_candidates;
    Scratch& scratch;
};

/// An owned atom and its output row. Kernels are fastest when requests are ordered by sorted index.
struct Request {
    std::int32_t sorted_index, row;
};

struct Requests {
    const Request *first, *last;
};

/// Consecutive bins.
struct BinRange {
    std::int32_t begin, end;
};

} // namespace vacform
