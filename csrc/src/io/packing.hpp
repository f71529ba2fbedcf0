// Utilities that pack a model's tensors into one array of values, shared by all architectures.
#pragma once

#include "vacform/model.hpp"

namespace vacform {

/// Formats a shape for error messages, such as "[8, 40]".
std::string format_shape(const std::vector<std::size_t>& shape);

void check_finite(const Tensor& tensor, const std::string& name);

/// Throws `Error` unless the model has this tensor, in this shape and with finite values.
const Tensor& get_checked_tensor(const Model& model, const std::string& name, const std::vector<std::size_t>& shape);

/// Appends `value(row, column)` row by row, and returns the offset of the first.
template <class Value>
std::int32_t append_matrix(std::vector<float>& values, int rows, int columns, const Value& value) {
    const auto offset = static_cast<std::int32_t>(values.size());
    for (int row = 0; row < rows; ++row)
        for (int column = 0; column < columns; ++column) values.push_back(static_cast<float>(value(row, column)));
    return offset;
}

} // namespace vacform
