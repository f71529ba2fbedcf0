// The reader of model files, which are safetensors: the header's length, a JSON header, and the tensors' bytes.
#include "io/model_file.hpp"

#include "io/json.hpp"
#include "vacform/error.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are little-endian");

namespace vacform {
namespace {

// Typical models are smaller than 1 MB.
constexpr std::int64_t max_file_bytes = 1 << 28, max_header_bytes = 1 << 22;

/// zlib's CRC-32 of the metadata's text and then the tensors' values, in hexadecimal.
std::string compute_checksum(const std::string& text, const std::map<std::string, Tensor>& tensors) {
    std::uint32_t table[256], state = ~0u;
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320u : 0);
    }
    const auto add_bytes = [&](const auto& values) {
        const auto* bytes = reinterpret_cast<const unsigned char*>(values.data());
        for (std::size_t k = 0; k < values.size() * sizeof values[0]; ++k)
            state = table[(state ^ bytes[k]) & 0xFF] ^ state >> 8;
    };
    add_bytes(text);
    for (const auto& [name, tensor] : tensors) add_bytes(tensor.values);
    char digits[9];
    std::snprintf(digits, sizeof digits, "%08x", ~state);
    return digits;
}

std::string read_file(const std::string& path) {
    std::error_code error;
    const auto size = std::filesystem::file_size(path, error);
    if (error) fail(error.message());
    if (size > max_file_bytes) fail("the file has ", size, " bytes, and a model has at most ", max_file_bytes);
    std::string bytes(size, '\0');
    if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size)))
        fail("the file cannot be read: ", std::strerror(errno));
    return bytes;
}

/// `remaining_bytes` counts the bytes of `data` that are not yet assigned to a tensor, which bounds the memory used.
Tensor read_tensor(const Json& entry, std::string_view data, std::int64_t& remaining_bytes) {
    if (entry["dtype"].text() != "F32") fail("the tensor '", entry.name(), "' is ", entry["dtype"].text(), ", not F32");
    Tensor tensor;
    std::int64_t bytes = sizeof(float);
    for (const Json& extent : entry["shape"].items()) {
        tensor.shape.push_back(extent.integer(1, max_file_bytes));
        bytes = std::min<std::int64_t>(bytes * tensor.shape.back(), 2 * max_file_bytes);
    }
    const auto& offsets = entry["data_offsets"].items();
    const auto offset = [&](int k) { return offsets[k].integer(0, max_file_bytes); };
    if (offsets.size() != 2 || offset(1) - offset(0) != bytes)
        fail("the file is corrupt: the size of the tensor '", entry.name(), "' does not match its shape");
    if (offset(1) > static_cast<std::int64_t>(data.size()) || (remaining_bytes -= bytes) < 0)
        fail("the file is truncated or corrupt: the tensor '", entry.name(), "' extends past its end");
    tensor.values.resize(bytes / sizeof(float));
    std::memcpy(tensor.values.data(), data.data() + offset(0), bytes);
    return tensor;
}

} // namespace

void read_model_file(const std::string& path, Metadata& metadata, std::map<std::string, Tensor>& tensors) {
    const std::string file = read_file(path);
    if (file.rfind("PK\3\4", 0) == 0)
        fail("the file is a zip archive. If it holds a torch module, use the torch back end: 'backend torch' in "
             "LAMMPS, or backend=\"torch\" in Python");
    std::uint64_t header_bytes = 0;
    constexpr std::size_t prefix = sizeof header_bytes;
    if (file.size() <= prefix) fail("the file is empty or truncated: it has only ", file.size(), " bytes");
    std::memcpy(&header_bytes, file.data(), prefix);
    if (header_bytes > max_header_bytes || file[prefix] != '{') fail("the file is corrupt, or not a safetensors file");
    if (header_bytes > file.size() - prefix) fail("the file is truncated or corrupt: the header extends past its end");

    const Json header = Json::parse(file.substr(prefix, header_bytes), "header");
    if (!header.has("__metadata__") || !header["__metadata__"].has("vacform"))
        fail("the file has no vacform metadata: it is corrupt, or was written by another program");
    const Json& header_metadata = header["__metadata__"];
    // Parsed first, since a later format version may differ in all that follows.
    metadata = Metadata::parse(header_metadata["vacform"].text());

    const std::string_view data = std::string_view(file).substr(prefix + header_bytes);
    auto remaining_bytes = static_cast<std::int64_t>(data.size());
    for (const Json& entry : header.members())
        if (&entry != &header_metadata) tensors[entry.name()] = read_tensor(entry, data, remaining_bytes);
    if (remaining_bytes > 0) fail("the file is corrupt: ", remaining_bytes, " bytes belong to no tensor");

    const std::string actual = compute_checksum(metadata.text, tensors), expected = header_metadata["crc32"].text();
    if (actual != expected) fail("the file is corrupt: its checksum is ", actual, ", expected ", expected);
}

const Tensor& Model::tensor(const std::string& name) const {
    const auto entry = tensors_.find(name);
    if (entry == tensors_.end()) fail("the model lacks the tensor '", name, "'");
    return entry->second;
}

} // namespace vacform
