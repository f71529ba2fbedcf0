#pragma once

#include <utility>

namespace vacform::plugin {

/// Overrides a variable until the end of the scope. LAMMPS's errors are exceptions, which a host program may catch.
template <class T>
class ScopedOverride {
public:
    ScopedOverride(T& variable, T value) : variable_(variable), saved_(std::exchange(variable, value)) {}
    ScopedOverride(const ScopedOverride&) = delete;
    ~ScopedOverride() { variable_ = saved_; }

private:
    T& variable_;
    T saved_;
};

} // namespace vacform::plugin
