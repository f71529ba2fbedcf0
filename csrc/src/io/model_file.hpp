#pragma once

#include "vacform/model.hpp"

namespace vacform {

/// Reads a safetensors file and verifies its checksum. Throws `Error` if it is unreadable or corrupt. It does not check
/// the tensors against the architecture: `Model::load` does.
void read_model_file(const std::string& path, Metadata& metadata, std::map<std::string, Tensor>& tensors);

} // namespace vacform
