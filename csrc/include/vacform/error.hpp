#pragma once

#include <sstream>
#include <stdexcept>

namespace vacform {

/// An error caused by user input. Python receives it as `VacformError`.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Throws an `Error` whose message is the concatenation of `parts`.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
    std::ostringstream message;
    (message << ... << parts);
    throw Error(message.str());
}

/// Joins `items` with `separator`.
template <class Items>
std::string join_items(const Items& items, const char* separator = ", ") {
    std::ostringstream text;
    const char* prefix = "";
    for (const auto& item : items) text << prefix << item, prefix = separator;
    return text.str();
}

} // namespace vacform
