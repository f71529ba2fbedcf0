// Periodic images on the device.
#pragma once

#include "vacancy/gpu/bins.hpp"

namespace vacform::VACFORM_RUNTIME {

/// Runs with one extra thread, which appends a zero count, where the scan then writes the total.
struct CountImages {
    AtomView atoms;
    ReducedCell lattice;
    ImageRange* image_ranges;
    std::int64_t* images;
    int* first_unusable;

    VACFORM_KERNEL void operator()(std::int64_t atom) const {
        images[atom] = 0;
        if (atom == atoms.total) return;
        const double* position = atoms.positions + 3 * atom;
        if (!is_usable(position)) {
            atomicMin(first_unusable, static_cast<int>(atom));
            return;
        }
        const ImageRange image_range = lattice.compute_image_range(position);
        image_ranges[atom] = image_range;
        images[atom] = image_range.count_images();
    }
};

struct WriteImages {
    AtomView atoms;
    ReducedCell lattice;
    const ImageRange* image_ranges;
    const std::int64_t* images_before;
    ImageArrays arrays;

    VACFORM_KERNEL void operator()(std::int64_t atom) const {
        const ImageRange image_range = image_ranges[atom];
        arrays.write(lattice, image_range, atom, atoms.positions + 3 * atom, atoms.species[atom],
                     atoms.total + images_before[atom]);
    }
};

class DeviceImages {
public:
    /// The structure's atoms, wrapped into the cell, and their images, in device memory.
    AtomView build(const Structure& structure, double cutoff, Transfer& transfer) {
        const ReducedCell lattice = reduce_cell(structure, cutoff);
        const std::int64_t count = structure.count;
        const AtomView atoms{
            structure.positions_on_device ? structure.positions
                                          : transfer.upload(input_positions_, structure.positions, 3 * count),
            transfer.upload(input_species_, structure.species, count), structure.count, structure.count};

        const int none = AtomBounds::none;
        int* first_unusable = transfer.upload(first_unusable_, &none, 1);
        std::int64_t* images = images_.reserve(get_scan_capacity(count + 1));
        launch(count + 1, CountImages{atoms, lattice, image_ranges_.reserve(count), images, first_unusable});
        exclusive_scan(images, count + 1);
        if (const int atom = transfer.fetch(first_unusable); atom != none) reject_device_atom(atoms, atom, 1, transfer);
        const std::int64_t total = count + transfer.fetch(images + count);
        check_image_count(count, total - count);

        const ImageArrays arrays{positions_.reserve(3 * total), species_.reserve(total), owner_.reserve(total)};
        launch(count, WriteImages{atoms, lattice, image_ranges_.data(), images, arrays});
        return {arrays.positions, arrays.species, structure.count, static_cast<std::int32_t>(total)};
    }

    const std::int32_t* owner() const { return owner_.data(); }

    std::size_t bytes() const {
        return sum_bytes(input_positions_, positions_, input_species_, species_, owner_, images_, image_ranges_);
    }

private:
    DeviceBuffer<double> input_positions_, positions_;
    DeviceBuffer<std::int32_t> input_species_, species_, owner_, first_unusable_;
    DeviceBuffer<std::int64_t> images_;
    DeviceBuffer<ImageRange> image_ranges_;
};

} // namespace vacform::VACFORM_RUNTIME
