// Parsing of a command's arguments. Errors throw `vacform::Error`.
#pragma once

#include "vacform/error.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace vacform::plugin {

using Strings = std::vector<std::string>;

/// Returns -1 if `tokens` does not contain `token`.
inline int find_index(const std::string& token, const Strings& tokens) {
    const auto match = std::find(tokens.begin(), tokens.end(), token);
    return match == tokens.end() ? -1 : static_cast<int>(match - tokens.begin());
}

[[noreturn]] inline void reject_keyword(const std::string& token, const Strings& keywords) {
    fail("unknown keyword '", token, "'; the keywords are ", join_items(keywords));
}

/// The value of `text` if it is one finite number.
inline std::optional<double> parse_number(const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    if (text.empty() || *end != '\0' || !std::isfinite(value)) return std::nullopt;
    return value;
}

/// Reads a command's arguments in order. `expected` describes the next argument, for error messages.
class ArgumentReader {
public:
    ArgumentReader(Strings tokens, Strings keywords) : tokens_(std::move(tokens)), keywords_(std::move(keywords)) {}

    bool is_at_end() const { return next_ == tokens_.size(); }
    bool is_at_value() const { return !is_at_end() && find_index(tokens_[next_], keywords_) < 0; }
    bool has_keyword(const std::string& keyword) const { return seen_keywords_.count(keyword) != 0; }

    const std::string& read_token(const std::string& expected) {
        if (is_at_end()) fail("missing argument: expected ", expected);
        return tokens_[next_++];
    }

    const std::string& read_keyword() {
        const auto& token = read_token("a keyword");
        if (find_index(token, keywords_) < 0) reject_keyword(token, keywords_);
        if (!seen_keywords_.insert(token).second) fail("the keyword '", token, "' is given twice");
        return token;
    }

    const std::string& read_choice(const std::string& keyword, const Strings& choices) {
        const auto& token = read_token("a value for '" + keyword + "': " + join_items(choices));
        if (find_index(token, choices) < 0)
            fail("unknown ", keyword, " '", token, "'; the choices are ", join_items(choices));
        return token;
    }

    double read_number(const std::string& expected) {
        const auto& token = read_token(expected);
        const auto value = parse_number(token);
        if (!value) fail("expected ", expected, ", not '", token, "'");
        return *value;
    }

    double read_positive(const std::string& expected) {
        const double value = read_number(expected + ", a number");
        if (value <= 0) fail(expected, " must be above 0, not ", value);
        return value;
    }

    std::int64_t read_integer(const std::string& expected, std::int64_t min_value) {
        const double value = read_number(expected + ", an integer");
        if (value != std::floor(value) || value < min_value || value > 9e15)
            fail(expected, " must be an integer from ", min_value, " to 9e15, not '", tokens_[next_ - 1], "'");
        return static_cast<std::int64_t>(value);
    }

    /// Returns the ID of a token of the form c_ID.
    std::string read_compute_id(const std::string& expected) {
        const auto& token = read_token(expected + ", as c_ID");
        if (token.rfind("c_", 0) != 0 || token.find('[') != std::string::npos)
            fail("expected ", expected, ", as c_ID, not '", token, "'");
        return token.substr(2);
    }

private:
    Strings tokens_, keywords_;
    std::size_t next_ = 0;
    std::set<std::string> seen_keywords_;
};

} // namespace vacform::plugin
