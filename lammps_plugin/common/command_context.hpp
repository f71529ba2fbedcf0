// Collective error handling. `Error::all` starts with a barrier, so a rank-local error must reach all ranks first.
#pragma once

#include "comm.h"
#include "error.h"
#include "lammps.h"

#include <exception>
#include <new>
#include <string>

namespace vacform::plugin {

/// A LAMMPS instance, and the command on whose behalf errors and warnings are reported.
struct CommandContext {
    LAMMPS_NS::LAMMPS* lmp;
    const char* command; ///< the prefix of each message

    /// Stops the run. Collective.
    [[noreturn]] void raise_error(const std::string& message) const {
        lmp->error->all("vacform", 0, LAMMPS_NS::Error::NOLASTLINE, command + (": " + message));
    }

    /// Only rank 0 logs the message.
    void warn(const std::string& message) const {
        if (lmp->comm->me == 0) lmp->error->warning("vacform", 0, command + (": " + message));
    }

    /// Runs `action`, which must not communicate. If it throws on any rank, all ranks raise the lowest one's error.
    template <class Action>
    void run_collective(Action&& action) const {
        const int no_rank = lmp->comm->nprocs;
        int local_failure = lmp->comm->me;
        std::string message;
        try {
            action();
            local_failure = no_rank;
        } catch (const std::bad_alloc&) {
            message = "out of memory";
        } catch (const std::exception& error) {
            message = error.what();
        }
        int failed_rank = no_rank;
        MPI_Allreduce(&local_failure, &failed_rank, 1, MPI_INT, MPI_MIN, lmp->world);
        if (failed_rank == no_rank) return;

        int length = static_cast<int>(message.size());
        MPI_Bcast(&length, 1, MPI_INT, failed_rank, lmp->world);
        message.resize(length);
        MPI_Bcast(message.data(), length, MPI_CHAR, failed_rank, lmp->world);
        raise_error(failed_rank == 0 ? message : message + " (on rank " + std::to_string(failed_rank) + ")");
    }
};

} // namespace vacform::plugin
