#include "vacform/error.hpp"
#include "vacform/model.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace vacform {

namespace fs = std::filesystem;

namespace {
constexpr const char* extension = ".safetensors";

bool equals_ignoring_case(const std::string& first, const std::string& second) {
    return std::equal(first.begin(), first.end(), second.begin(), second.end(),
                      [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
}
} // namespace

std::vector<std::string> list_bundled_models(const std::string& models_directory) {
    std::vector<std::string> names;
    std::error_code ignored_error;
    for (const auto& entry : fs::directory_iterator(models_directory, ignored_error))
        if (entry.path().extension() == extension) names.push_back(entry.path().stem().string());
    std::sort(names.begin(), names.end());
    return names;
}

std::string resolve_model(const std::string& name_or_path, const std::string& models_directory) {
    const auto names = list_bundled_models(models_directory);
    if (std::find(names.begin(), names.end(), name_or_path) != names.end())
        return (fs::path(models_directory) / (name_or_path + extension)).string();
    std::error_code ignored_error;
    if (fs::is_regular_file(name_or_path, ignored_error)) return name_or_path;
    for (const auto& name : names)
        if (equals_ignoring_case(name, name_or_path)) return (fs::path(models_directory) / (name + extension)).string();

    fail("unknown model '", name_or_path, "': it is neither a file nor a bundled model (",
         names.empty() ? "none found in " + models_directory : join_items(names), ")");
}

} // namespace vacform
