#include "support/thread_pool.hpp"

#include "vacform/error.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <unistd.h>
#include <utility>
#include <vector>

namespace vacform {

struct ThreadPool::Pool {
    const pid_t process = getpid();
    std::vector<std::thread> workers;
    std::mutex mutex;
    std::condition_variable started, finished;
    bool stopping = false;

    // The job in progress. A worker that wakes claims one of the free thread indices.
    const void* closure = nullptr;
    Call call = nullptr;
    std::int64_t tasks = 0;
    std::atomic<std::int64_t> next_task{0};
    int free_thread_indices = 0, busy_workers = 0;
    std::exception_ptr error;

    void run_tasks(int thread) {
        try {
            for (std::int64_t task; (task = next_task++) < tasks;) call(closure, task, thread);
        } catch (...) {
            next_task = tasks;
            const std::lock_guard lock(mutex);
            error = std::current_exception();
        }
    }

    void run_worker() {
        std::unique_lock lock(mutex);
        while (true) {
            started.wait(lock, [&] { return stopping || free_thread_indices > 0; });
            if (stopping) return;
            const int thread_index = free_thread_indices--;
            ++busy_workers;
            lock.unlock();
            run_tasks(thread_index);
            lock.lock();
            if (--busy_workers == 0) finished.notify_one();
        }
    }

    ~Pool() {
        {
            const std::lock_guard lock(mutex);
            stopping = true;
        }
        started.notify_all();
        for (auto& worker : workers) worker.join();
    }
};

ThreadPool::ThreadPool() = default;

ThreadPool::~ThreadPool() { discard_inherited_pool(); }

void ThreadPool::discard_inherited_pool() {
    // Threads do not survive a fork, and joining them would hang, so the inherited pool is leaked.
    if (pool_ && pool_->process != getpid()) static_cast<void>(pool_.release());
}

void ThreadPool::set_thread_count(int threads) {
    if (threads < 1 || threads > max_threads) fail("threads must be from 1 to ", max_threads, ", not ", threads);
    threads_ = threads;
}

void ThreadPool::dispatch(std::int64_t tasks, const void* closure, Call call) {
    const int workers = static_cast<int>(std::min<std::int64_t>(threads_, tasks)) - 1;
    if (workers < 1) {
        for (std::int64_t task = 0; task < tasks; ++task) call(closure, task, 0);
        return;
    }
    discard_inherited_pool();
    if (!pool_) pool_ = std::make_unique<Pool>();
    Pool& pool = *pool_;
    try {
        while (static_cast<int>(pool.workers.size()) < workers)
            pool.workers.emplace_back([&pool] { pool.run_worker(); });
    } catch (const std::system_error& error) {
        fail("cannot start ", workers + 1, " threads (", error.what(), "); reduce threads");
    }

    std::unique_lock lock(pool.mutex);
    pool.closure = closure;
    pool.call = call;
    pool.tasks = tasks;
    pool.next_task = 0;
    pool.free_thread_indices = workers;
    lock.unlock();
    pool.started.notify_all();
    pool.run_tasks(0);
    lock.lock();
    pool.free_thread_indices = 0;
    pool.finished.wait(lock, [&] { return pool.busy_workers == 0; });
    if (pool.error) std::rethrow_exception(std::exchange(pool.error, nullptr));
}

} // namespace vacform
