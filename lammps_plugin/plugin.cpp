// Registers the commands with any LAMMPS, and loads them only into one that they were built for.
//
// The commands use many symbols that another release or MPI lacks, and the dynamic loader would report only a mangled
// name. So they are in a separate library, and this one uses only symbols that are stable across releases.
#include "styles.hpp"

#include "atom.h"
#include "domain.h"
#include "force.h"
#include "lammps.h"
#include "library.h"
#include "platform.h"
#include "update.h"

#include <dlfcn.h>

#include <cstdio>
#include <filesystem>
#include <string>

// The names are those of `platform::mpi_vendor()`.
#if defined(MPI_STUBS)
#define VACFORM_MPI "MPI STUBS"
#elif defined(OPEN_MPI)
#define VACFORM_MPI "Open MPI"
#elif defined(MPICH_NAME)
#define VACFORM_MPI "MPICH"
#else
#define VACFORM_MPI "Unknown MPI implementation"
#endif

#ifdef LAMMPS_BIGBIG
#define VACFORM_SIZES "64-bit IDs, 64-bit counts"
#else
#define VACFORM_SIZES "32-bit IDs, 64-bit counts"
#endif

namespace {

using namespace vacform::plugin;
using LAMMPS_NS::LAMMPS;

/// What LAMMPS's loader reads. Its header for this, lammpsplugin.h, is not installed.
struct Registration {
    const char* lammps_version;
    const char* style;
    const char* name;
    const char* info;
    const char* author;
    Create create;
    void* handle;
};

const char* volatile built_for = "LAMMPS " VACFORM_LAMMPS_VERSION " (" VACFORM_SIZES ", " VACFORM_MPI ")";

/// The running LAMMPS, in the format of `built_for`. Relies on no class layout and calls no MPI function.
std::string describe_lammps(void* lammps) {
    const auto get_bit_count = [&](const char* type) {
        return std::to_string(8 * lammps_extract_setting(lammps, type));
    };
    const auto* date = static_cast<const char*>(lammps_extract_global(lammps, "lammps_version"));
    return "LAMMPS " + std::to_string(LAMMPS_NS::utils::date2num(date)) + " (" + get_bit_count("tagint") +
           "-bit IDs, " + get_bit_count("bigint") + "-bit counts, " + LAMMPS_NS::platform::mpi_vendor() + ")";
}

/// Whether LAMMPS's class layout matches the headers of this build. A patched source of the same release may differ.
bool has_expected_layout(LAMMPS* lmp) {
    const auto has_address = [&](const char* name, const void* address) {
        return lammps_extract_global(lmp, name) == address;
    };
    return has_address("nlocal", &lmp->atom->nlocal) && has_address("q_flag", &lmp->atom->q_flag) &&
           has_address("ntimestep", &lmp->update->ntimestep) && has_address("boxlo", lmp->domain->boxlo) &&
           has_address("nktv2p", &lmp->force->nktv2p);
}

/// Raises a LAMMPS error. `Error::all` has changed its arguments between releases, so it is looked up by its symbol.
void* raise_build_error(LAMMPS* lmp, const std::string& reason) {
    using Text = const std::string&;
    const std::string message =
        "vacform: " + reason + ". Rebuild it against this LAMMPS, as docs/how-to/install.md describes";
    const auto find_error_function = [](Text argument_codes) {
        const std::string text = "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
        return dlsym(RTLD_DEFAULT, ("_ZN9LAMMPS_NS5Error3allE" + text + argument_codes + "S8_").c_str());
    };
    constexpr int no_pointer = -2; // marks no argument of the command
    if (void* since_2025 = find_error_function("ii"))
        reinterpret_cast<void (*)(void*, Text, int, int, Text)>(since_2025)(lmp->error, "vacform", 0, no_pointer,
                                                                            message);
    if (void* older = find_error_function("i"))
        reinterpret_cast<void (*)(void*, Text, int, Text)>(older)(lmp->error, "vacform", 0, message);
    std::fprintf(stderr, "ERROR: %s\n", message.c_str());
    return nullptr; // LAMMPS then reports an unrecognised style
}

/// Resolved at load time: the loader may hold a relative path, and scripts can change the working directory.
std::string find_styles_library() {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&find_styles_library), &library);
    std::error_code ignored;
    return std::filesystem::canonical(library.dli_fname, ignored).replace_filename(VACFORM_STYLES_LIBRARY).string();
}

const std::string styles_library = find_styles_library();

/// Compatibility is checked on first use, not at load time, so that scripts without these styles still run.
template <Create Styles::* style>
void* create(void* lammps, int argc, char** argv) {
    auto* lmp = static_cast<LAMMPS*>(lammps);
    const std::string actual = describe_lammps(lammps), expected = built_for;
    if (actual != expected)
        return raise_build_error(lmp, "the plugin was built for " + expected + ", but this is " + actual);
    if (!has_expected_layout(lmp))
        return raise_build_error(lmp, "the plugin was built for other sources of " + expected);

    // It is never closed: the core's worker threads may outlive an instance of LAMMPS.
    void* library = dlopen(styles_library.c_str(), RTLD_NOW | RTLD_LOCAL);
    const auto* styles = static_cast<const Styles*>(library ? dlsym(library, "vacform_styles") : nullptr);
    if (!styles) return raise_build_error(lmp, std::string("the plugin cannot load its commands: ") + dlerror());
    return (styles->*style)(lammps, argc, argv);
}

} // namespace

extern "C" __attribute__((visibility("default"))) void lammpsplugin_init(void* lammps, void* handle, void* registrar) {
    const auto register_style = [&](const char* style, const char* name, const char* info, Create create) {
        Registration registration{nullptr, style, name, info, "the vacform project", create, handle};
        reinterpret_cast<void (*)(Registration*, void*)>(registrar)(&registration, lammps);
    };
    register_style("compute", "vacform", "compute vacform", create<&Styles::compute>);
    register_style("fix", "vacform", "fix vacform", create<&Styles::fix>);
    register_style("fix", average_style, "compute vacform's time average", create<&Styles::average>);
    register_style("fix", hooks_style, "compute vacform's hooks", create<&Styles::hooks>);
    // LAMMPS passes a pair style's factory only the instance.
    void* (*create_pair)(void*) = [](void* instance) { return create<&Styles::packed_eam>(instance, 0, nullptr); };
    register_style("pair", "VACFORM/EAM", "the labeller's EAM",
                   reinterpret_cast<Create>(reinterpret_cast<void (*)()>(create_pair)));
}
