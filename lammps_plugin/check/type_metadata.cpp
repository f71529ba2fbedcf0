#include "check/type_metadata.hpp"

#include "common/lammps_api.hpp"

#include "utils.h"

namespace vacform::plugin {
namespace {

struct Element {
    const char* symbol;
    double mass; ///< g/mol
};

constexpr Element periodic_table[] = {
    {"H", 1.008},    {"He", 4.003},   {"Li", 6.940},   {"Be", 9.012},   {"B", 10.810},   {"C", 12.011},
    {"N", 14.007},   {"O", 15.999},   {"F", 18.998},   {"Ne", 20.180},  {"Na", 22.990},  {"Mg", 24.305},
    {"Al", 26.982},  {"Si", 28.085},  {"P", 30.974},   {"S", 32.060},   {"Cl", 35.450},  {"Ar", 39.948},
    {"K", 39.098},   {"Ca", 40.078},  {"Sc", 44.956},  {"Ti", 47.867},  {"V", 50.941},   {"Cr", 51.996},
    {"Mn", 54.938},  {"Fe", 55.845},  {"Co", 58.933},  {"Ni", 58.693},  {"Cu", 63.546},  {"Zn", 65.380},
    {"Ga", 69.723},  {"Ge", 72.630},  {"As", 74.922},  {"Se", 78.971},  {"Br", 79.904},  {"Kr", 83.798},
    {"Rb", 85.468},  {"Sr", 87.620},  {"Y", 88.906},   {"Zr", 91.224},  {"Nb", 92.906},  {"Mo", 95.950},
    {"Tc", 97.907},  {"Ru", 101.070}, {"Rh", 102.906}, {"Pd", 106.420}, {"Ag", 107.868}, {"Cd", 112.414},
    {"In", 114.818}, {"Sn", 118.710}, {"Sb", 121.760}, {"Te", 127.600}, {"I", 126.904},  {"Xe", 131.293},
    {"Cs", 132.905}, {"Ba", 137.327}, {"La", 138.905}, {"Ce", 140.116}, {"Pr", 140.908}, {"Nd", 144.242},
    {"Pm", 144.913}, {"Sm", 150.360}, {"Eu", 151.964}, {"Gd", 157.250}, {"Tb", 158.925}, {"Dy", 162.500},
    {"Ho", 164.930}, {"Er", 167.259}, {"Tm", 168.934}, {"Yb", 173.054}, {"Lu", 174.967}, {"Hf", 178.490},
    {"Ta", 180.948}, {"W", 183.840},  {"Re", 186.207}, {"Os", 190.230}, {"Ir", 192.217}, {"Pt", 195.084},
    {"Au", 196.967}, {"Hg", 200.592}, {"Tl", 204.380}, {"Pb", 207.200}, {"Bi", 208.980}, {"Po", 208.982},
    {"At", 209.987}, {"Rn", 222.018}, {"Fr", 223.020}, {"Ra", 226.025}, {"Ac", 227.028}, {"Th", 232.038},
    {"Pa", 231.036}, {"U", 238.029},  {"Np", 237.048}, {"Pu", 244.064}, {"Am", 243.061}, {"Cm", 247.070}};

/// In g/mol. Covers rounding to one decimal, and is a quarter of the gap between Ni and Co.
constexpr double mass_tolerance = 0.06;

/// Returns the element that `mass` identifies, unless `mass` is a rounded mass of `expected`. Else returns null.
const char* find_other_element(double mass, const std::string& expected) {
    const char* match = nullptr;
    for (const Element& element : periodic_table) {
        const double difference = std::abs(mass - element.mass);
        if (element.symbol == expected && (difference <= 2 * mass_tolerance || mass == std::round(element.mass)))
            return nullptr;
        if (difference <= mass_tolerance && mass != 1) match = element.symbol; // 1 is a common placeholder
    }
    return match;
}

} // namespace

Strings get_labelled_elements(const LAMMPS_NS::Atom& atom) {
    namespace utils = LAMMPS_NS::utils;
    Strings elements(atom.ntypes, "NULL");
    if (!atom.labelmapflag) return elements;
    for (const Element& element : periodic_table)
        for (const auto& label :
             {std::string(element.symbol), utils::lowercase(element.symbol), utils::uppercase(element.symbol)})
            if (const int type = find_atom_type(atom, label); type > 0) elements[type - 1] = element.symbol;
    return elements;
}

std::string find_label_conflict(const LAMMPS_NS::Atom& atom, const Strings& type_elements) {
    const Strings labels = get_labelled_elements(atom);
    for (std::size_t i = 0; i < labels.size(); ++i) {
        // One letter, as in A, B, C, is more often a placeholder than an element.
        const bool is_element =
            labels[i] != "NULL" && (labels[i].size() > 1 || find_index(labels[i], type_elements) >= 0);
        if (is_element && type_elements[i] != "NULL" && labels[i] != type_elements[i])
            return "atom type " + std::to_string(i + 1) + " is labelled " + labels[i] + " but given as " +
                   type_elements[i];
    }
    return "";
}

std::string find_mass_conflict(const LAMMPS_NS::Atom& atom, const Strings& type_elements) {
    if (!atom.mass || atom.rmass) return "";
    const double* masses = atom.mass + 1;
    if (atom.ntypes > 1 && std::count(masses, masses + atom.ntypes, masses[0]) == atom.ntypes) return "";
    for (int i = 0; i < atom.ntypes; ++i) {
        const char* other = type_elements[i] == "NULL" ? nullptr : find_other_element(masses[i], type_elements[i]);
        if (!other) continue;
        std::ostringstream message;
        message << "atom type " << i + 1 << " has the mass of " << other << ", " << masses[i] << ", but is given as "
                << type_elements[i];
        return message.str();
    }
    return "";
}

} // namespace vacform::plugin
