// A minimal JSON parser for model files. The core has no dependencies, so that any LAMMPS can be built with it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace vacform {

/// A parsed value. An accessor of the wrong type throws an `Error` that names the entry.
class Json {
public:
    /// `name` identifies the document in error messages.
    static Json parse(const std::string& text, const std::string& name);

    const std::string& name() const { return name_; } ///< its key, or that of the list that holds it
    bool is_object() const { return type_ == object; }
    bool is_list() const { return type_ == list; }
    bool has(const std::string& key) const;
    const Json& operator[](const std::string& key) const;
    const std::vector<Json>& members() const;
    const std::vector<Json>& items() const;
    const std::string& text() const;
    double number() const;
    std::int64_t integer(std::int64_t low, std::int64_t high) const;

private:
    friend class JsonParser;
    enum Type { literal, numeric, string, list, object };

    void expect(Type type, const char* expected) const;

    Type type_ = literal;
    std::string name_, text_;
    std::vector<Json> children_;
};

} // namespace vacform
