#include "geometry/limits.hpp"
#include "io/json.hpp"
#include "vacform/error.hpp"
#include "vacform/model.hpp"

#include <algorithm>
#include <limits>

namespace vacform {
namespace {

constexpr int format_version = 4, first_removal_version = 4;

Geometry read_geometry(const Json& json, Architecture architecture) {
    constexpr std::int32_t max_count = std::numeric_limits<std::int32_t>::max();
    constexpr double min_span = 0.01; // Å
    Geometry geometry;
    geometry.cutoff = json["cutoff"].number();
    check_cutoff(geometry.cutoff);
    geometry.closest = json["closest"].number();
    if (geometry.closest < 0 || geometry.closest + min_span > geometry.cutoff)
        fail("'closest' must be at least 0 and below the cutoff, not ", geometry.closest);

    const auto& range = json["neighbour_range"].items();
    if (range.size() != 2) fail("'neighbour_range' must be two numbers [min, max], not ", range.size());
    geometry.min_neighbours = static_cast<std::int32_t>(range[0].integer(0, max_count));
    geometry.max_neighbours = static_cast<std::int32_t>(range[1].integer(geometry.min_neighbours, max_count));

    if (architecture == Architecture::two_hop) {
        geometry.shell_cutoff = json["shell_cutoff"].number();
        if (geometry.shell_cutoff < geometry.closest + min_span || geometry.shell_cutoff > geometry.cutoff)
            fail("'shell_cutoff' must lie between 'closest' and the cutoff, not at ", geometry.shell_cutoff);
        if (json.has("degree")) geometry.degree = static_cast<std::int32_t>(json["degree"].integer(2, 3));
    } else {
        geometry.strain_neighbours = static_cast<std::int32_t>(json["strain_neighbours"].integer(1, 1000));
        geometry.strain_norm = json["strain_norm"].number();
        if (geometry.strain_norm < min_span) fail("'strain_norm' must be positive, not ", geometry.strain_norm);
    }
    return geometry;
}

} // namespace

Architecture parse_architecture(const std::string& name) {
    if (name == "two-hop") return Architecture::two_hop;
    if (name == "deepsets") return Architecture::deepsets;
    if (name == "barriers") return Architecture::barriers;
    if (name == "local") return Architecture::local_energy;
    if (name == "crysfracgnn") return Architecture::crysfracgnn;
    fail("unknown architecture '", name, "': the choices are two-hop, deepsets, barriers, local and crysfracgnn");
}

Geometry Geometry::parse(const std::string& text, Architecture architecture) {
    return read_geometry(Json::parse(text, "geometry"), architecture);
}

Metadata Metadata::parse(const std::string& text) {
    const Json json = Json::parse(text, "metadata");
    const std::int64_t version = json["format_version"].integer(1, 1000000);
    if (version > format_version)
        fail("the file has format version ", version, ", and this vacform reads up to ", format_version,
             ": update vacform");

    Metadata metadata;
    metadata.text = text;
    metadata.name = json["name"].text();
    metadata.architecture = parse_architecture(json["architecture"].text());
    if (is_vacancy_architecture(metadata.architecture)) {
        metadata.geometry = read_geometry(json["geometry"], metadata.architecture);
        metadata.has_removal_energy = version >= first_removal_version;
    }

    const Json& units = json["units"];
    if (units["length"].text() != "Å" || units["energy"].text() != "eV")
        fail("'units' must be Å and eV, not ", units["length"].text(), " and ", units["energy"].text());

    const auto& elements = json["elements"].items();
    if (elements.empty() || elements.size() > max_elements)
        fail("'elements' must have 1 to ", max_elements, " entries, not ", elements.size());
    for (const Json& element : elements) {
        if (std::count(metadata.elements.begin(), metadata.elements.end(), element.text()))
            fail("'elements' lists ", element.text(), " twice");
        metadata.elements.push_back(element.text());
    }
    return metadata;
}

} // namespace vacform
