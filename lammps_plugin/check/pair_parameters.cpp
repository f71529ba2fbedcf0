#include "check/pair_parameters.hpp"

#include "force.h"
#include "modify.h"
#include "utils.h"

namespace vacform::plugin {
namespace {

/// The names that LAMMPS's pair styles give to tables by atom type. Many-body styles have only the first.
constexpr const char* parameter_names[] = {"scale", "a",       "A",    "alpha", "b",     "B",  "beta",   "biga0",
                                           "biga1", "c",       "c0",   "cut",   "d",     "d0", "D0",     "delta",
                                           "e0",    "epsilon", "gamA", "gamR",  "gamma", "k",  "lambda", "mm",
                                           "mu",    "nn",      "nu",   "r0",    "rho",   "rm", "sigma"};

} // namespace

std::vector<LAMMPS_NS::Pair*> list_pair_styles(const LAMMPS_NS::LAMMPS& lmp) {
    auto& force = *lmp.force;
    if (!force.pair) return {};
    if (!LAMMPS_NS::utils::strmatch(force.pair_style, "^hybrid")) return {force.pair};

    // The pattern must not match "hybrid". `pair_match` returns a sole sub-style for any index.
    std::vector<LAMMPS_NS::Pair*> styles;
    for (int index = 1;; ++index) {
        auto* style = force.pair_match("^[^h]", 0, index);
        if (!style || (index > 1 && style == styles[0])) return styles;
        styles.push_back(style);
    }
}

std::vector<PairParameter> read_pair_parameters(const LAMMPS_NS::LAMMPS& lmp, const Strings& type_elements) {
    const auto styles = list_pair_styles(lmp);
    const std::size_t name_count = lmp.modify->get_fix_by_style("^adapt").empty() ? 1 : std::size(parameter_names);
    const int type_count = static_cast<int>(type_elements.size());
    std::vector<PairParameter> parameters;
    for (std::size_t style_index = 0; style_index < styles.size(); ++style_index) {
        auto& style = *styles[style_index];
        for (std::size_t k = 0; k < name_count && style.setflag; ++k) {
            int dimension = 0;
            const auto* table = static_cast<double**>(style.extract(parameter_names[k], dimension));
            if (!table || dimension != 2) continue;
            for (int i = 1; i <= type_count; ++i)
                for (int j = i; j <= type_count; ++j)
                    if (style.setflag[i][j] && type_elements[i - 1] != "NULL" && type_elements[j - 1] != "NULL")
                        parameters.push_back({style_index, parameter_names[k], i, j, table[i][j]});
        }
    }
    return parameters;
}

} // namespace vacform::plugin
