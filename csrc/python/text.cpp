// Parsing and formatting of text tables. NumPy's routines for these would be slower than the prediction itself.
#include "arrays.hpp"
#include "module.hpp"

#include <charconv>
#include <cmath>
#include <cstring>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace vacform::python {
namespace {

/// NumPy pads every string of a column to the length of the longest.
constexpr std::size_t max_token_bytes = 256;

/// A double holds any integer of this many digits, and these powers of ten. Their quotient is rounded correctly.
constexpr int exact_digits = 15;
constexpr double powers_of_ten[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

/// The slow path: Python's parser, for any notation.
[[gnu::noinline]] bool parse_long_real(std::string_view token, double& value) {
    std::string text(token);
    for (char& character : text)
        if (character == 'D' || character == 'd') character = 'e'; // Fortran's double-precision exponent
    char* end = nullptr;
    value = PyOS_string_to_double(text.c_str(), &end, nullptr);
    PyErr_Clear();
    return !text.empty() && end == text.c_str() + text.size();
}

/// Parses short decimals directly, and anything else with `parse_long_real`.
inline bool parse_real(std::string_view token, double& value) {
    const bool negative = !token.empty() && token[0] == '-';
    std::size_t at = negative, point = 0;
    std::int64_t number = 0;
    int digits = 0;
    for (; at < token.size() && digits < exact_digits; ++at) {
        if (token[at] >= '0' && token[at] <= '9')
            number = 10 * number + (token[at] - '0'), ++digits;
        else if (token[at] == '.' && !point)
            point = at + 1;
        else
            break;
    }
    if (at == token.size() && digits > 0) {
        value = static_cast<double>(number) / powers_of_ten[point ? at - point : 0];
        if (negative) value = -value;
        return true;
    }
    return parse_long_real(token, value);
}

/// A real with an exact integer value, such as the `2.0` or `2e+00` of a table that NumPy wrote.
[[gnu::cold]] bool parse_integral_real(std::string_view token, std::int64_t& value) {
    double real = 0;
    if (!parse_real(token, real) || !(std::abs(real) < 0x1p53) || real != std::trunc(real)) return false;
    value = static_cast<std::int64_t>(real);
    return true;
}

inline bool parse_integer(std::string_view token, std::int64_t& value) {
    const char* last = token.data() + token.size();
    const bool has_plus = token.size() > 1 && token[0] == '+' && token[1] != '-';
    const auto [end, error] = std::from_chars(token.data() + has_plus, last, value);
    return (error == std::errc{} && end == last) || parse_integral_real(token, value);
}

/// The tokens of a line, up to a `#`. With `quoted`, a token may start with a double quote, inside which two make one,
/// and a `#` inside a token is part of it.
class Tokenizer {
public:
    Tokenizer(std::string_view line, bool quoted) : line_(line), quoted_(quoted) {}

    /// The token lasts until the next call.
    bool read_token(std::string_view& token) {
        while (position_ < line_.size() && count_space_bytes()) position_ += count_space_bytes();
        if (position_ == line_.size() || line_[position_] == '#') return false;
        const bool has_quote = quoted_ && line_[position_] == '"';
        if (has_quote) read_quoted_text();
        const std::size_t first = position_;
        std::size_t end = position_;
        while (end < line_.size() && static_cast<signed char>(line_[end]) > '#') ++end; // fast path for most characters
        for (position_ = end; position_ < line_.size() && !count_space_bytes() && (quoted_ || line_[position_] != '#');)
            ++position_;
        token = line_.substr(first, position_ - first);
        if (has_quote) token = unquoted_.append(token);
        return true;
    }

private:
    /// Returns the byte length of the white space at the current position, or 0. Unicode spaces are included.
    int count_space_bytes() const {
        const auto byte = [&](int ahead) { return static_cast<unsigned char>(line_[position_ + ahead]); };
        if (byte(0) > ' ' && byte(0) < 0xC2) return 0;
        if (byte(0) <= ' ') return Py_UNICODE_ISSPACE(byte(0)) ? 1 : 0;
        if (byte(0) == 0xC2) return Py_UNICODE_ISSPACE(byte(1)) ? 2 : 0;
        if (byte(0) < 0xE1 || byte(0) > 0xE3) return 0;
        return Py_UNICODE_ISSPACE((byte(0) & 15) << 12 | (byte(1) & 63) << 6 | (byte(2) & 63)) ? 3 : 0;
    }

    void read_quoted_text() {
        unquoted_.clear();
        for (++position_; position_ < line_.size(); ++position_) {
            if (line_[position_] == '"' && (++position_ == line_.size() || line_[position_] != '"')) break;
            unquoted_ += line_[position_];
        }
    }

    std::string_view line_; ///< valid UTF-8
    std::size_t position_ = 0;
    bool quoted_;
    std::string unquoted_;
};

/// A column that is being read: integers ('i'), real ones ('f'), or tokens ('U') as indices into their list.
struct Column {
    char kind;
    std::vector<std::int64_t> integers;
    std::vector<double> reals;
    std::unordered_map<std::string, std::int64_t> index_of;
    py::list distinct;

    bool append_token(std::string_view token) {
        if (kind == 'f') return parse_real(token, reals.emplace_back());
        if (kind == 'i') return parse_integer(token, integers.emplace_back());
        if (token.size() > max_token_bytes) return false;
        const auto [entry, is_new] = index_of.try_emplace(std::string(token), index_of.size());
        if (is_new) distinct.append(py::str(entry->first));
        integers.push_back(entry->second);
        return true;
    }

    py::object to_array(std::size_t rows) const {
        if (kind == 'f') return py::array_t<double>(rows, reals.data());
        const py::array_t<std::int64_t> numbers(rows, integers.data());
        if (kind == 'i') return numbers;
        return py::module_::import("numpy").attr("array")(distinct, "U")[numbers];
    }
};

/// Reads lines into columns, skipping blank ones, up to the first that does not fit `kinds`.
/// Returns the columns, the number of lines taken, and the column whose token did not fit (-1 if their count is wrong).
py::tuple parse_rows(const py::list& lines, const std::string& kinds, bool quoted) {
    std::vector<Column> columns(kinds.size());
    for (std::size_t k = 0; k < kinds.size(); ++k) columns[k].kind = kinds[k];
    std::size_t line_count = 0, rows = 0;
    int invalid_column = -1;
    for (; line_count < lines.size(); ++line_count) {
        Py_ssize_t size = 0;
        const char* text = PyUnicode_AsUTF8AndSize(PyList_GET_ITEM(lines.ptr(), line_count), &size);
        if (!text) throw py::error_already_set();
        Tokenizer tokens({text, static_cast<std::size_t>(size)}, quoted);
        std::size_t count = 0;
        for (std::string_view token; tokens.read_token(token); ++count)
            if (count < columns.size() && invalid_column < 0 && !columns[count].append_token(token))
                invalid_column = static_cast<int>(count);
        if (count == 0) continue;
        if (count != columns.size()) invalid_column = -1;
        if (count != columns.size() || invalid_column >= 0) break;
        ++rows;
    }
    py::list arrays;
    for (const Column& column : columns) arrays.append(column.to_array(rows));
    return py::make_tuple(arrays, line_count, invalid_column);
}

constexpr std::size_t max_number_width = 32;

/// Writes `value` so that it round-trips: in fixed notation if 8 or 12 decimals suffice, otherwise as Python's repr.
char* format_real(char* out, double value) {
    const double size = std::abs(value);
    const int decimals = size < 1e3 ? 12 : 8;
    const auto scaled = static_cast<std::int64_t>(size < 1e7 ? size * powers_of_ten[decimals] + 0.5 : 0);
    if (static_cast<double>(scaled) / powers_of_ten[decimals] != size) {
        const std::unique_ptr<char, void (*)(void*)> text(
            PyOS_double_to_string(value, 'r', 0, Py_DTSF_ADD_DOT_0, nullptr), PyMem_Free);
        if (!text) throw py::error_already_set();
        return std::copy_n(text.get(), std::strlen(text.get()), out);
    }
    if (std::signbit(value)) *out++ = '-';
    const auto integer = static_cast<std::int64_t>(size), unit = static_cast<std::int64_t>(powers_of_ten[decimals]);
    char* point = std::to_chars(out, out + max_number_width, integer).ptr;
    out = std::to_chars(point, point + decimals + 1, scaled - integer * unit + unit).ptr; // a 1 keeps the leading zeros
    *point = '.';
    while (out[-1] == '0' && out - point > 2) --out;
    return out;
}

/// One line for each row of these columns, which hold float64, int64 or bytes. A repeated array is formatted once.
py::bytes format_rows(const std::vector<py::array>& arrays, char separator) {
    struct View {
        char kind;
        const char* data;
        py::ssize_t stride, bytes;
        std::size_t first_index; ///< of the first column that is the same array
        std::string_view text{}; ///< in the current row
    };
    std::vector<View> columns;
    std::unordered_map<PyObject*, std::size_t> first_indices;
    const py::ssize_t rows = arrays.at(0).size();
    std::size_t max_line_width = 0;
    for (const py::array& array : arrays) {
        const char kind = array.dtype().kind();
        if (array.ndim() != 1 || array.size() != rows ||
            !(kind == 'S' || (array.itemsize() == 8 && (kind == 'f' || kind == 'i'))))
            throw py::type_error("the columns must be equally long, and of float64, int64 or bytes");
        const auto first_index = first_indices.try_emplace(array.ptr(), columns.size()).first->second;
        columns.push_back(
            {kind, static_cast<const char*>(array.data()), array.strides(0), array.itemsize(), first_index});
        max_line_width += 1 + (kind == 'S' ? array.itemsize() : max_number_width);
    }
    const std::unique_ptr<char[]> text(new char[rows * max_line_width + max_number_width]);
    char* out = text.get();
    for (py::ssize_t row = 0; row < rows; ++row) {
        for (View& column : columns) {
            const char* start = out;
            const char* item = column.data + row * column.stride;
            const auto as = [&](auto value) { return std::memcpy(&value, item, sizeof value), value; };
            if (const View& first = columns[column.first_index]; &first != &column)
                out = std::copy(first.text.begin(), first.text.end(), out);
            else if (column.kind == 'f')
                out = format_real(out, as(double{}));
            else if (column.kind == 'i')
                out = std::to_chars(out, out + max_number_width, as(std::int64_t{})).ptr;
            else
                out = std::remove_copy(item, item + column.bytes, out, '\0');
            column.text = {start, static_cast<std::size_t>(out - start)};
            *out++ = separator;
        }
        out[-1] = '\n';
    }
    return {text.get(), static_cast<std::size_t>(out - text.get())};
}

} // namespace

void bind_text(py::module_& module) {
    module.attr("MAX_TOKEN_BYTES") = max_token_bytes;
    module.def("parse_rows", parse_rows);
    module.def("format_rows", format_rows);
}

} // namespace vacform::python
