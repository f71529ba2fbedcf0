#include "support/buffer.hpp"

#include "vacform/error.hpp"

#include <cstdlib>
#include <sys/mman.h>

namespace vacform {

void* HostMemory::allocate(std::size_t bytes) {
    constexpr std::size_t huge_page = std::size_t{1} << 21;
    const bool huge = bytes >= 2 * huge_page;
    void* memory = nullptr;
    if (posix_memalign(&memory, huge ? huge_page : 64, bytes) != 0)
        fail("out of memory: cannot allocate ", bytes >> 20, " MiB of workspace");
#ifdef MADV_HUGEPAGE
    if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

void HostMemory::release(void* memory) noexcept { std::free(memory); }

} // namespace vacform
