// Non-owning views of the caller's atoms.
#pragma once

#include <array>
#include <cstdint>

namespace vacform {

/// The species of an atom whose element is not in the model. Sites within its range are unanswered.
constexpr std::int32_t unknown_species = -1;

/// Owned atoms followed by ghost atoms. The caller keeps the arrays alive until `read_out` returns.
/// Ghosts must cover every point within `Model::cutoff()` of an owned atom; more distant ones are ignored.
struct AtomView {
    const double* positions = nullptr;     ///< [total][3], Cartesian, in Å
    const std::int32_t* species = nullptr; ///< [total], an index into `Model::elements()` or `unknown_species`
    std::int32_t owned = 0;
    std::int32_t total = 0;
};

/// Atoms in a cell. They may lie outside it, and the cell may be skewed, left-handed or thinner than the cutoff.
struct Structure {
    const double* positions = nullptr;     ///< [count][3], Cartesian, in Å
    const std::int32_t* species = nullptr; ///< [count], as in `AtomView`; always host memory
    std::int32_t count = 0;
    std::array<double, 9> cell{}; ///< one vector a row; those of open directions are ignored
    std::array<bool, 3> periodic{};
    bool positions_on_device = false; ///< whether `positions` is memory of the predictor's GPU
};

} // namespace vacform
