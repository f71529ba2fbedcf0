#include "io/packing.hpp"

#include "vacform/error.hpp"

#include <algorithm>
#include <cmath>

namespace vacform {

std::string format_shape(const std::vector<std::size_t>& shape) { return "[" + join_items(shape) + "]"; }

void check_finite(const Tensor& tensor, const std::string& name) {
    if (!std::all_of(tensor.values.begin(), tensor.values.end(), [](float value) { return std::isfinite(value); }))
        fail("the tensor '", name, "' holds a value that is not finite");
}

const Tensor& get_checked_tensor(const Model& model, const std::string& name, const std::vector<std::size_t>& shape) {
    const Tensor& tensor = model.tensor(name);
    if (tensor.shape != shape)
        fail("the tensor '", name, "' must have the shape ", format_shape(shape), ", not ", format_shape(tensor.shape));
    check_finite(tensor, name);
    return tensor;
}

} // namespace vacform
