// The three stages that every model has on every back end: embed, exchange, read out.
#pragma once

#include "vacform/atoms.hpp"
#include "vacform/device.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

namespace vacform {

class Model;

/// One owned atom's result. The values are the network's even where `answered` is 0.
struct Site {
    float energy;          ///< eV
    float volume;          ///< Å^3
    float sigma;           ///< eV
    std::int32_t answered; ///< 1 inside the model's domain, else 0; an evaluator's sites need `DomainCheck` first
};

/// The further results of a model with `Metadata::has_removal_energy`. None depends on the reference.
struct RemovalSite {
    float removal_energy; ///< eV
    float pressure_GPa;   ///< the static pressure of the local environment
    float atomic_volume;  ///< of the local environment, in Å^3
    float stability;      ///< the probability that the vacancy stays
    float crystallinity;  ///< the probability that the site is FCC, HCP or BCC after a quench
    float noise_variance; ///< of the thermal noise in `local_energy - removal_energy`, in eV^2
    float local_energy;   ///< `Site::energy` under the local reference
};

/// Strided arrays of sites and, optionally, of their `RemovalSite`s.
struct SiteView {
    Site* first = nullptr;
    std::size_t stride = 1;
    RemovalSite* first_removal = nullptr;
    std::size_t removal_stride = sizeof(RemovalSite); ///< in bytes

    static SiteView from_arrays(Site* sites, RemovalSite* removals) { return {sites, 1, removals}; }

    __attribute__((always_inline)) RemovalSite& get_removal(std::size_t atom) const {
        return *reinterpret_cast<RemovalSite*>(reinterpret_cast<char*>(first_removal) + atom * removal_stride);
    }
    __attribute__((always_inline)) Site& operator[](std::size_t atom) const { return first[atom * stride]; }
};

/// Results stored in an evaluator's workspace. They are valid until the next `embed`.
struct Readout {
    SiteView sites;
    void* idle_memory = nullptr; ///< workspace that is idle now, and that the caller may use; aligned for any type
    std::size_t idle_bytes = 0;
};

/// Holds one caller's workspace, which is reused between evaluations. Invalid input throws `vacform::Error`.
class Evaluator {
public:
    virtual ~Evaluator() = default;

    /// Floats per atom that ghosts need from their owners between `embed` and `read_out`; 0 for one hop.
    virtual int exchange_width() const = 0;

    /// Finds neighbours and computes the messages of the owned atoms. Checks all input.
    virtual void embed(const AtomView& atoms, int threads) = 0;

    /// Copies the messages of `atoms[0..count)`, which may be ghosts that are already filled, to `buffer`.
    virtual void pack(const std::int32_t* atoms, std::int32_t count, float* buffer) = 0;

    /// Fills the messages of the ghosts `first..first + count` from `buffer`.
    virtual void unpack(std::int32_t first, std::int32_t count, const float* buffer) = 0;

    /// Writes `sites[0..owned)`, in the caller's order, under the local reference. `answered` holds further status bits
    /// until `DomainCheck` has finished them. `removals` is optional, and must be null if the model has none.
    virtual void read_out(Site* sites, RemovalSite* removals, int threads) = 0;

    /// Like `read_out`, but overwrites the intermediate values, so it needs no output array and works once for each
    /// `embed`. Returns `std::nullopt` if the evaluator does not support it.
    virtual std::optional<Readout> read_out_in_place(int /*threads*/) { return std::nullopt; }

    /// The current size of the workspace, in bytes.
    virtual std::size_t memory_usage() const = 0;
};

/// A deformation gradient F, row by row. Deep Sets models take it in place of each atom's local strain.
using Deformation = std::optional<std::array<double, 9>>;

/// The native evaluator of `model`. Every pointer that it is given is host memory, whatever the device.
std::unique_ptr<Evaluator> make_evaluator(std::shared_ptr<const Model> model, Device device = {},
                                          const Deformation& deformation = {});

} // namespace vacform
