#include "io/json.hpp"

#include "vacform/error.hpp"

#include <charconv>
#include <cmath>
#include <locale>
#include <string_view>

namespace vacform {

class JsonParser {
public:
    JsonParser(const std::string& text, const std::string& name) : text_(text), name_(name) {}

    Json parse() {
        Json root = parse_value(name_, 0);
        if (peek_char() != '\0' || position_ < text_.size()) reject_syntax();
        return root;
    }

private:
    static constexpr int max_depth = 64;

    [[noreturn]] void reject_syntax() const { fail("the ", name_, " is not valid JSON, at byte ", position_); }

    char peek_char() {
        position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
        return position_ < text_.size() ? text_[position_] : '\0';
    }

    bool accept_token(std::string_view token) {
        peek_char();
        if (text_.substr(position_, token.size()) != token) return false;
        position_ += token.size();
        return true;
    }

    void require_token(std::string_view token) {
        if (!accept_token(token)) reject_syntax();
    }

    Json parse_value(const std::string& name, int depth) {
        if (depth > max_depth) reject_syntax();
        Json json;
        json.name_ = name.substr(0, 256);
        if (peek_char() == '"') {
            json.type_ = Json::string;
            json.text_ = parse_string();
        } else if (accept_token("[")) {
            json.type_ = Json::list;
            if (accept_token("]")) return json;
            do json.children_.push_back(parse_value(name.substr(0, 32), depth + 1));
            while (accept_token(","));
            require_token("]");
        } else if (accept_token("{")) {
            json.type_ = Json::object;
            if (accept_token("}")) return json;
            do {
                const std::string key = parse_string();
                require_token(":");
                json.children_.push_back(parse_value(key, depth + 1));
            } while (accept_token(","));
            require_token("}");
        } else {
            // Python's json writes the last three, and free-form metadata entries may hold them.
            for (const char* literal : {"true", "false", "null", "NaN", "Infinity", "-Infinity"})
                if (accept_token(literal)) return json;
            const std::size_t end = std::min(text_.find_first_not_of("+-.0123456789eE", position_), text_.size());
            if (end == position_) reject_syntax();
            json.type_ = Json::numeric;
            json.text_ = text_.substr(position_, end - position_);
            position_ = end;
        }
        return json;
    }

    char read_char() {
        if (position_ == text_.size()) reject_syntax();
        return text_[position_++];
    }

    std::string parse_string() {
        constexpr std::string_view escapes = "\"\\/bfnrt", replacements = "\"\\/\b\f\n\r\t";
        require_token("\"");
        std::string out;
        for (char c = read_char(); c != '"'; c = read_char()) {
            if (c != '\\')
                out += c;
            else if (c = read_char(); c == 'u')
                append_utf8(out, parse_code_point());
            else if (const auto k = escapes.find(c); k != escapes.npos)
                out += replacements[k];
            else
                reject_syntax();
        }
        return out;
    }

    unsigned parse_hex_quad() {
        const char digits[4] = {read_char(), read_char(), read_char(), read_char()};
        unsigned value = 0;
        if (std::from_chars(digits, digits + 4, value, 16).ptr != digits + 4) reject_syntax();
        return value;
    }

    unsigned parse_code_point() {
        const unsigned first = parse_hex_quad();
        if (first < 0xD800 || first >= 0xDC00) return first;
        require_token("\\u");
        return 0x10000 + ((first & 0x3FF) << 10 | (parse_hex_quad() & 0x3FF));
    }

    static void append_utf8(std::string& out, unsigned code) {
        const int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        constexpr unsigned leads[] = {0x00, 0xC0, 0xE0, 0xF0};
        out += static_cast<char>(leads[trailing] | code >> 6 * trailing);
        for (int k = trailing - 1; k >= 0; --k) out += static_cast<char>(0x80 | (code >> 6 * k & 0x3F));
    }

    const std::string_view text_;
    const std::string& name_;
    std::size_t position_ = 0;
};

Json Json::parse(const std::string& text, const std::string& name) { return JsonParser(text, name).parse(); }

void Json::expect(Type type, const char* expected) const {
    if (type_ != type) fail("'", name_, "' must be ", expected);
}

bool Json::has(const std::string& key) const {
    for (const Json& member : members())
        if (member.name_ == key) return true;
    return false;
}

const Json& Json::operator[](const std::string& key) const {
    for (const Json& member : members())
        if (member.name_ == key) return member;
    fail("'", name_, "' lacks the entry '", key, "'");
}

const std::vector<Json>& Json::members() const { return expect(object, "an object"), children_; }

const std::vector<Json>& Json::items() const { return expect(list, "a list"), children_; }

const std::string& Json::text() const { return expect(string, "text"), text_; }

double Json::number() const {
    expect(numeric, "a finite number");
    std::istringstream stream(text_);
    stream.imbue(std::locale::classic());
    double value = 0;
    if (!(stream >> value) || !stream.eof()) fail("'", name_, "' must be a finite number, not ", text_);
    return value;
}

std::int64_t Json::integer(std::int64_t low, std::int64_t high) const {
    const double value = number();
    if (value != std::floor(value) || value < static_cast<double>(low) || value > static_cast<double>(high))
        fail("'", name_, "' must be an integer from ", low, " to ", high, ", not ", text_);
    return static_cast<std::int64_t>(value);
}

} // namespace vacform
