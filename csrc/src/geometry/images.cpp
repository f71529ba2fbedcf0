#include "geometry/images.hpp"

#include <utility>

namespace vacform {

AtomView Images::build(const Structure& structure, double cutoff, ThreadPool& thread_pool) {
    constexpr std::int64_t grain = 4096;
    const ReducedCell lattice = lattice_ = reduce_cell(structure, cutoff);
    const std::int64_t count = structure.count;
    Buffer<ImageRange> image_range_buffer; // temporary, so that the evaluator can reuse its memory
    ImageRange* image_ranges = image_range_buffer.reserve(count);
    first_image_.resize((count + grain - 1) / grain);

    thread_pool.run_ranges(count, grain, [&](std::int64_t begin, std::int64_t end, int) {
        std::int64_t images = 0;
        for (std::int64_t atom = begin; atom < end; ++atom) {
            const double* position = structure.positions + 3 * atom;
            if (!is_usable(position)) reject_atom(atom, position, 0, 1);
            const ImageRange image_range = lattice.compute_image_range(position);
            images += image_range.count_images();
            image_ranges[atom] = image_range;
        }
        first_image_[begin / grain] = images;
    });
    std::int64_t total = count;
    for (std::int64_t& first : first_image_) total += std::exchange(first, total);
    check_image_count(count, total - count);

    const ImageArrays arrays{positions_.reserve(3 * total), species_.reserve(total), owner_.reserve(total)};
    thread_pool.run_ranges(count, grain, [&](std::int64_t begin, std::int64_t end, int) {
        std::int64_t next = first_image_[begin / grain];
        for (std::int64_t atom = begin; atom < end; ++atom)
            next = arrays.write(lattice, image_ranges[atom], atom, structure.positions + 3 * atom,
                                structure.species[atom], next);
    });
    return {arrays.positions, arrays.species, structure.count, static_cast<std::int32_t>(total)};
}

} // namespace vacform
