// A libFuzzer target for the reader of model files. Each model that it accepts is then run.
//
// Random mutations never pass the size and checksum checks. So an input that starts with '{' is an outline, which is
// converted to a valid file: the metadata on the first line, then a line "NAME EXTENT ... : VALUE ..." for each tensor,
// whose values are repeated to fill it. Any other input is the file itself.
#include "lattice_energy/decoration.hpp"
#include "vacform/barriers.hpp"
#include "vacform/error.hpp"
#include "vacform/predictor.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

namespace {

using namespace vacform;

std::string quote_json(const std::string& text) {
    std::string out = "\"";
    for (const char character : text)
        out.append(character == '"' || character == '\\' ? "\\" : "").push_back(character);
    return out + '"';
}

std::string build_model_file(const std::string& outline) {
    constexpr std::size_t max_bytes = 1 << 22;
    std::istringstream lines(outline);
    std::string line, data;
    std::getline(lines, line);
    std::string header = R"({"__metadata__":{"crc32":"00000000","vacform":)" + quote_json(line) + "}";
    while (std::getline(lines, line)) {
        std::istringstream tokens(line);
        std::string name, shape, token;
        tokens >> name;
        double count = 1;
        while (tokens >> token && token != ":") {
            shape += (shape.empty() ? "" : ",") + token;
            count *= std::strtoul(token.c_str(), nullptr, 10);
        }
        std::vector<float> values;
        while (tokens >> token) values.push_back(std::strtof(token.c_str(), nullptr));
        if (values.empty()) values.push_back(0);
        const std::size_t first = data.size();
        for (std::size_t k = 0; k < count && data.size() < max_bytes; ++k)
            data.append(reinterpret_cast<const char*>(&values[k % values.size()]), sizeof(float));
        header += "," + quote_json(name) + R"(:{"dtype":"F32","shape":[)" + shape + R"(],"data_offsets":[)" +
                  std::to_string(first) + "," + std::to_string(data.size()) + "]}";
    }
    header += "}";
    const std::uint64_t size = header.size();
    return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data;
}

std::shared_ptr<const Model> load(const std::string& content) {
    static const int file = memfd_create("model", 0);
    if (ftruncate(file, 0) != 0 || pwrite(file, content.data(), content.size(), 0) < 0) std::abort();
    return Model::load("/proc/self/fd/" + std::to_string(file));
}

/// Reads the correct checksum from the reader's error message, and retries with it.
std::shared_ptr<const Model> load_with_any_checksum(std::string content) {
    try {
        return load(content);
    } catch (const Error& error) {
        const std::string message = error.what(), marker = "its checksum is ", stated = R"("crc32":")";
        const std::size_t from = message.find(marker), to = content.find(stated);
        if (from == std::string::npos || to == std::string::npos) throw;
        return load(content.replace(to + stated.size(), 8, message, from + marker.size(), 8));
    }
}

void run_site_model(const std::shared_ptr<const Model>& model) {
    const double positions[] = {0, 0, 0.1, 0, 1.8, 1.8, 1.7, 0, 1.8, 1.8, 1.8, 0};
    const std::int32_t last = static_cast<std::int32_t>(model->elements().size()) - 1, species[] = {0, last, 0, last};
    Site sites[4];
    RemovalSite removals[4];
    make_predictor(model)->predict({positions, species, 4, {3.6, 0, 0, 0, 3.6, 0, 0, 0, 3.6}, {true, true, true}},
                                   sites, model->metadata().has_removal_energy ? removals : nullptr, 1);
}

void run_barrier_model(const std::shared_ptr<const Model>& model) {
    BarrierEvaluator evaluator(model);
    std::vector<std::uint8_t> species(evaluator.stencil().size());
    for (std::size_t k = 0; k < species.size(); ++k)
        species[k] = k % 17 ? k % evaluator.vacancy() : evaluator.vacancy();
    std::vector<float> barriers(evaluator.hop_count()), changes(evaluator.hop_count());
    evaluator.evaluate(species.data(), barriers.data(), changes.data());
    const double edge = 1.001 * evaluator.lattice_constant(), cube[] = {edge, 0, 0, 0, edge, 0, 0, 0, edge};
    evaluator.set_cube(cube);
    evaluator.check_composition(std::vector<std::int64_t>(model->elements().size(), 1).data());
}

void run_energy_model(const Model& model) {
    const auto local = std::make_shared<const lattice_energy::LocalModel>(model);
    const lattice::SiteGrid grid(local->kind, {{{4, 0, 0}, {0, 2, 0}, {0, 0, 2}}});
    std::vector<std::uint8_t> species(grid.size());
    for (std::size_t k = 0; k < species.size(); ++k) species[k] = k % model.elements().size();
    lattice_energy::Decoration decoration(local, grid, species);
    decoration.compute_site_energies();
    Random random(1);
    decoration.swap(2, 0.1, random);
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
    const std::string input(data, size);
    try {
        const auto model = load_with_any_checksum(size > 0 && data[0] == '{' ? build_model_file(input) : input);
        if (model->architecture() == Architecture::barriers)
            run_barrier_model(model);
        else if (model->architecture() == Architecture::local_energy)
            run_energy_model(*model);
        else
            run_site_model(model);
    } catch (const Error& error) {
        if (std::getenv("VACFORM_FUZZ_VERBOSE")) std::fprintf(stderr, "rejected: %s\n", error.what());
    }
    return 0;
}
