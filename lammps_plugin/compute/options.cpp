#include "compute/options.hpp"

#include "check/type_metadata.hpp"

#include "utils.h"

namespace vacform::plugin {
namespace {

const Strings keywords{"output",      "pressure", "stress", "radius", "average",   "temperature",        "outside",
                       "deformation", "backend",  "device", "check",  "reference", "chemical_potentials"};

/// In the order of `Output`.
const Strings output_names{"energy",         "volume",         "enthalpy",  "sigma",    "answered",
                           "local_pressure", "removal_energy", "stability", "occupancy"};

const std::string& get_output_name(Output output) { return output_names[static_cast<int>(output)]; }

std::vector<Output> read_outputs(ArgumentReader& reader) {
    std::vector<Output> outputs;
    do {
        const auto& name = reader.read_token("a value for 'output': " + join_items(output_names));
        const int index = find_index(name, output_names);
        if (index < 0 && outputs.empty())
            fail("unknown output '", name, "'; the choices are ", join_items(output_names));
        if (index < 0)
            fail("unknown output or keyword '", name, "'; the outputs are ", join_items(output_names),
                 ", and the keywords are ", join_items(keywords));
        outputs.push_back(static_cast<Output>(index));
    } while (reader.is_at_value());
    return outputs;
}

void read_outside(ArgumentReader& reader, Options& options) {
    const auto& value = reader.read_token("a value for 'outside': a number, keep or error");
    if (value == "keep") {
        options.outside = Outside::keep;
    } else if (value == "error") {
        options.outside = Outside::error;
    } else if (LAMMPS_NS::utils::lowercase(value) == "nan") {
        options.outside_number = std::nan("");
    } else if (const auto number = parse_number(value)) {
        options.outside_number = *number;
    } else {
        fail("'outside' takes a number, keep or error, not '", value, "'");
    }
}

/// "emulated", which runs the GPU kernels' source on the CPU, is for tests, so messages do not list it.
void read_device(ArgumentReader& reader, Options& options) {
    const auto& name = reader.read_token("a value for 'device': cpu, cuda, hip");
    const std::size_t colon = name.find(':');
    if (find_index(name.substr(0, colon), {"cpu", "cuda", "hip", "emulated"}) < 0)
        fail("unknown device '", name, "'; the choices are cpu, cuda, hip, with an optional index as in cuda:1");
    const Device device = Device::parse(name);
    options.device_kind = device.kind;
    if (colon != std::string::npos) options.device_index = device.index;
}

std::map<std::string, double> read_chemical_potentials(ArgumentReader& reader, double energy_unit) {
    std::map<std::string, double> potentials;
    do {
        const auto& element = reader.read_token("an element and a number, as in 'chemical_potentials Co -4.4 Ni -4.5'");
        if (parse_number(element))
            fail("expected an element before each number, as in 'chemical_potentials Co -4.4 Ni -4.5', not '", element,
                 "'");
        if (LAMMPS_NS::utils::strmatch(element, "^[a-z][a-z][a-z]") && !potentials.empty())
            reject_keyword(element, keywords);
        const double value = reader.read_number("the chemical potential of " + element + ", a number");
        if (!potentials.emplace(element, value / energy_unit).second)
            fail("the chemical potential of ", element, " is given twice");
    } while (reader.is_at_value());
    return potentials;
}

/// Returns the entry of `model_elements`, or "NULL", that equals `name` in any letter case. Else returns `name`.
std::string normalise_element(const std::string& name, const Strings& model_elements) {
    using LAMMPS_NS::utils::lowercase;
    for (const auto& element : model_elements)
        if (lowercase(element) == lowercase(name)) return element;
    return lowercase(name) == "null" ? "NULL" : name;
}

} // namespace

Options Options::parse(const Strings& arguments, double energy_unit) {
    ArgumentReader reader(arguments, keywords);
    Options options;
    options.model = reader.read_token("a model, as in: compute ev all vacform CoCrFeNi Fe Ni Cr Co");
    while (reader.is_at_value()) options.elements.push_back(reader.read_token("an element"));

    StressOptions stress;
    while (!reader.is_at_end()) {
        const auto& keyword = reader.read_keyword();
        if (keyword == "output") options.outputs = read_outputs(reader);
        if (keyword == "pressure") options.pressure.emplace(keyword, reader.read_token("a value for 'pressure'"));
        if (keyword == "stress") stress.compute = reader.read_compute_id("a stress/atom compute for 'stress'");
        if (keyword == "radius") stress.radius = reader.read_positive("the radius");
        if (keyword == "average") {
            stress.sample_interval = reader.read_integer("the number of steps between the samples of 'average'", 1);
            stress.time = reader.read_positive("the time of 'average'");
        }
        if (keyword == "temperature")
            options.temperature.emplace(keyword, reader.read_token("a value for 'temperature'"));
        if (keyword == "check") options.is_checked = reader.read_choice(keyword, {"yes", "no"}) == "yes";
        if (keyword == "outside") read_outside(reader, options);
        if (keyword == "deformation")
            for (double& entry : options.deformation.emplace())
                entry = reader.read_number("9 numbers for 'deformation'");
        if (keyword == "backend") options.backend = reader.read_choice(keyword, {"native", "torch"});
        if (keyword == "device") read_device(reader, options);
        if (keyword == "reference")
            options.reference.reference = parse_reference(reader.read_choice(keyword, {"sample", "local"}));
        if (keyword == "chemical_potentials")
            options.reference.chemical_potentials = read_chemical_potentials(reader, energy_unit);
    }

    if (reader.has_keyword("stress")) options.stress = stress;
    if (options.stress && options.pressure) fail("give 'pressure' or 'stress', not both");
    if (!options.stress && (reader.has_keyword("radius") || reader.has_keyword("average")))
        fail("'radius' and 'average' apply to 'stress': add that keyword, or remove them");
    if (options.temperature && !options.stress && !options.has_output(Output::occupancy))
        fail("the values of 'temperature' apply to 'stress' and to the output 'occupancy': add one of them, or remove "
             "'temperature'");
    for (const Output output : {Output::enthalpy, Output::local_pressure, Output::occupancy})
        if (options.has_output(output) && !options.has_pressure())
            fail("the ", get_output_name(output),
                 " needs a pressure: add 'pressure' and a number, c_ID or v_name, "
                 "such as 'pressure c_thermo_press', or 'stress' and a stress/atom compute");
    if (options.has_output(Output::occupancy) && !options.temperature)
        fail("the occupancy needs a temperature: add 'temperature' and a number of K, c_ID or v_name, "
             "such as 'temperature 900'");
    return options;
}

void Options::resolve_for_model(const Metadata& metadata) {
    for (const Output output : {Output::removal_energy, Output::stability})
        if (has_output(output)) require_removal_energy(metadata, "'output " + get_output_name(output) + "'");

    std::map<std::string, double> potentials;
    for (const auto& [name, value] : reference.chemical_potentials)
        if (const std::string element = normalise_element(name, metadata.elements);
            !potentials.emplace(element, value).second)
            fail("the chemical potential of ", element, " is given twice");
    reference.chemical_potentials = std::move(potentials);
    reference.resolve(metadata);
}

std::vector<std::int32_t> map_types_to_species(const LAMMPS_NS::Atom& atom, const Strings& element_names,
                                               const Strings& model_elements) {
    const std::size_t type_count = atom.ntypes;
    const std::string remedy = "give one for each type, as in pair_coeff: " + join_items(model_elements) +
                               ", or NULL for an element that the model lacks";
    Strings names;
    for (const auto& token : element_names) {
        const std::string& name = names.emplace_back(normalise_element(token, model_elements));
        if (name == "NULL" || find_index(name, model_elements) >= 0) continue;
        if (LAMMPS_NS::utils::strmatch(name, "^[a-z][a-z][a-z]")) reject_keyword(name, keywords);
        if (names.size() <= type_count) fail("unknown element '", name, "'; ", remedy);
    }
    if (element_names.empty() && atom.labelmapflag) {
        for (const auto& label : get_labelled_elements(atom))
            names.push_back(find_index(label, model_elements) >= 0 ? label : "NULL");
        if (find_index("NULL", names) >= 0)
            fail("the label of atom type ", find_index("NULL", names) + 1,
                 " is not an element of the model (the labels give ", join_items(names, " "), "); ", remedy);
    }
    if (names.size() != type_count)
        fail("there are ", type_count, " atom types but ", element_names.size(), " elements; ", remedy);

    std::vector<std::int32_t> species{unknown_species};
    for (const auto& name : names)
        species.push_back(name == "NULL" ? unknown_species : find_index(name, model_elements));
    return species;
}

} // namespace vacform::plugin
