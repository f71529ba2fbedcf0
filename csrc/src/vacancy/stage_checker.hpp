#pragma once

#include "vacform/error.hpp"
#include "vacform/evaluator.hpp"

namespace vacform {

/// Checks that an evaluator's later stages follow a successful `embed`, and that their atom indices are in range.
class StageChecker {
public:
    void begin_embed() { owned_ = total_ = -1; }
    void end_embed(std::int32_t owned, std::int32_t total) { owned_ = owned, total_ = total; }

    void check_embedded() const {
        if (owned_ < 0) fail("the evaluator has no atoms: embed must succeed first");
    }

    void check_pack(const std::int32_t* atoms, std::int32_t count) const {
        check_embedded();
        for (std::int32_t k = 0; k < count; ++k)
            if (atoms[k] < 0 || atoms[k] >= total_) fail("cannot pack atom ", atoms[k], ": there are ", total_);
    }

    void check_unpack(std::int32_t first, std::int32_t count) const {
        check_embedded();
        if (count > 0 && (first < owned_ || count > total_ - first))
            fail("cannot unpack ", count, " atoms from ", first, " on: the ghosts are ", owned_, " to ", total_ - 1);
    }

    std::int32_t owned() const { return owned_; }

private:
    std::int32_t owned_ = -1, total_ = -1;
};

} // namespace vacform
