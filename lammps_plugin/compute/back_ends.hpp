// Creates the evaluator that the `backend` and `device` keywords select.
#pragma once

#include "compute/options.hpp"
#include "vacform/evaluator.hpp"
#include "vacform/model.hpp"

#include <memory>

namespace vacform::plugin {

struct BackEnd {
    Metadata metadata;
    std::unique_ptr<Evaluator> evaluator;
};

/// Returns the directory of the bundled models.
std::string get_models_directory();

/// This process's rank among those of `world` on the same node. Collective.
int get_node_rank(MPI_Comm world);

/// The GPU is that of `device cuda:N`, else that of KOKKOS or the GPU package, else assigned round-robin by
/// `node_rank`. Errors throw `vacform::Error`.
BackEnd open_back_end(LAMMPS_NS::LAMMPS& lmp, const Options& options, int node_rank);

/// The torch back end, which calls into the Python process that hosts LAMMPS. Python assigns a `device` without an
/// index round-robin.
BackEnd open_torch_back_end(const Options& options, const std::string& device, int node_rank);

} // namespace vacform::plugin
