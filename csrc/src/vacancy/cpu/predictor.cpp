#include "geometry/images.hpp"
#include "geometry/slabs.hpp"
#include "vacancy/backends.hpp"
#include "vacform/error.hpp"
#include "vacform/model.hpp"

namespace vacform {
namespace {

class CpuPredictor final : public UncheckedPredictor {
public:
    CpuPredictor(std::shared_ptr<const Model> model, const Deformation& deformation) : model_(std::move(model)) {
        parts_[0].evaluator = make_evaluator(model_, {}, deformation);
    }

    void predict(const Structure& structure, Site* sites, RemovalSite* removals, int threads) override {
        if (structure.positions_on_device) fail("the positions are on a GPU, but the device is cpu");
        thread_pool_.set_thread_count(threads);
        const double cutoff = model_->cutoff();
        const AtomView atoms = images_.build(structure, cutoff, thread_pool_);
        Part& first_part = parts_[0];
        const bool two_hops = first_part.evaluator->exchange_width() > 0;
        if (const int slabs = two_hops ? slabs_.cut(atoms, images_.owner(), images_.lattice(), cutoff) : 0)
            return predict_in_slabs(structure, slabs, SiteView::from_arrays(sites, removals));
        parts_[1] = {}, parts_[2] = {}, slabs_ = {};
        first_part.slab = {atoms, 0, images_.owner()};
        first_part.evaluator->embed(atoms, threads);
        if (two_hops) exchange_messages(first_part, first_part);
        first_part.evaluator->read_out(sites, removals, threads);
    }

    std::size_t memory_usage() const override {
        std::size_t bytes = images_.bytes() + slabs_.bytes() + staging_.bytes();
        for (const auto& [evaluator, storage, slab] : parts_)
            if (evaluator)
                bytes += evaluator->memory_usage() + sum_bytes(storage.positions, storage.species, storage.sources);
        return bytes;
    }

private:
    struct Part {
        std::unique_ptr<Evaluator> evaluator;
        Slabs::Storage storage;
        Slab slab{};
    };

    /// A two-hop model stores hundreds of bytes per atom between stages, so only three slabs are resident at a time.
    void predict_in_slabs(const Structure& structure, int count, SiteView sites) {
        const int species_count = static_cast<int>(model_->elements().size());
        for (std::int64_t atom = 0; atom < structure.count;
             ++atom) // checked here, since a slab would report its local index
            if (structure.species[atom] < unknown_species || structure.species[atom] >= species_count)
                reject_atom(atom, structure.positions + 3 * atom, structure.species[atom], species_count);

        const auto part = [&](int slab) -> Part& { return parts_[slab ? 1 + slab % 2 : 0]; };
        for (int slab = 0; slab < count; ++slab) {
            Part& next = part(slab);
            if (!next.evaluator) next.evaluator = make_evaluator(model_);
            next.slab = slabs_.gather(slab, next.storage, thread_pool_);
            next.evaluator->embed(next.slab.atoms, thread_pool_.threads());
            exchange_messages(next, next);
            if (slab > 0) exchange_messages(next, part(slab - 1)), exchange_messages(part(slab - 1), next);
            if (slab > 1) read_out(part(slab - 1), sites);
        }
        Part &first = part(0), &last = part(count - 1);
        exchange_messages(first, last), exchange_messages(last, first);
        read_out(first, sites), read_out(last, sites);
    }

    /// Fills the ghosts of `to` that copy atoms of `from`. The CPU evaluator's `pack` and `unpack` only copy rows, so
    /// threads may call them for different ghosts.
    void exchange_messages(const Part& from, const Part& to) {
        constexpr std::int32_t step = 64;
        const std::int64_t floats = step * from.evaluator->exchange_width(), owned = to.slab.atoms.owned;
        staging_.reserve(thread_pool_.threads() * floats);
        thread_pool_.run_ranges(to.slab.atoms.total - owned, 64 * step,
                                [&](std::int64_t begin, std::int64_t end, int thread) {
                                    float* staging = staging_.data() + thread * floats;
                                    for (std::int64_t ghost = owned + begin; ghost < owned + end;) {
                                        std::int32_t atoms[step], count = 0;
                                        for (; count < step && ghost + count < owned + end; ++count) {
                                            atoms[count] = to.slab.sources[ghost + count] - from.slab.first;
                                            if (atoms[count] < 0 || atoms[count] >= from.slab.atoms.owned) break;
                                        }
                                        if (count > 0) {
                                            from.evaluator->pack(atoms, count, staging);
                                            to.evaluator->unpack(static_cast<std::int32_t>(ghost), count, staging);
                                        }
                                        ghost += std::max(count, 1);
                                    }
                                });
    }

    void read_out(const Part& part, SiteView sites) {
        const SiteView slab_sites = part.evaluator->read_out_in_place(thread_pool_.threads()).value().sites;
        const std::int32_t* atoms = slabs_.order() + part.slab.first;
        thread_pool_.run_ranges(part.slab.atoms.owned, 4096, [&](std::int64_t begin, std::int64_t end, int) {
            for (std::int64_t k = begin; k < end; ++k) {
                sites[atoms[k]] = slab_sites[k];
                if (sites.first_removal) sites.get_removal(atoms[k]) = slab_sites.get_removal(k);
            }
        });
    }

    std::shared_ptr<const Model> model_;
    ThreadPool thread_pool_;
    Images images_;
    Slabs slabs_;
    Part parts_[3];
    Buffer<float> staging_;
};

} // namespace

std::unique_ptr<UncheckedPredictor> make_cpu_predictor(std::shared_ptr<const Model> model,
                                                       const Deformation& deformation) {
    return std::make_unique<CpuPredictor>(std::move(model), deformation);
}

} // namespace vacform
