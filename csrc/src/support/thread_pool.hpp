#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

namespace vacform {

/// A pool of worker threads. OpenMP is avoided because torch and LAMMPS each load a runtime of their own.
/// A forked child, in which the threads do not exist, starts new ones.
class ThreadPool {
public:
    static constexpr int max_threads = 1024;

    ThreadPool();
    ~ThreadPool();

    /// Sets how many threads later calls may use, the caller's among them. Throws `Error` if out of range.
    void set_thread_count(int threads);
    int threads() const { return threads_; }

    /// Calls `body(task, thread)` for each task in [0, tasks), with `thread` in [0, threads()), and waits.
    /// If any call throws, one of the exceptions is thrown here.
    template <class Body>
    void run(std::int64_t tasks, const Body& body) {
        dispatch(tasks, &body, [](const void* closure, std::int64_t task, int thread) {
            (*static_cast<const Body*>(closure))(task, thread);
        });
    }

    /// Calls `body(begin, end, thread)` for the ranges of `grain` items that make up [0, count).
    template <class Body>
    void run_ranges(std::int64_t count, std::int64_t grain, const Body& body) {
        run((count + grain - 1) / grain,
            [&](std::int64_t task, int thread) { body(task * grain, std::min(count, (task + 1) * grain), thread); });
    }

private:
    using Call = void (*)(const void*, std::int64_t, int);
    struct Pool;

    void dispatch(std::int64_t tasks, const void* closure, Call call);
    void discard_inherited_pool();

    std::unique_ptr<Pool> pool_;
    int threads_ = 1;
};

} // namespace vacform
