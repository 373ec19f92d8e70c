#include "pool.h"

#include <chrono>

namespace skerry {
namespace {

// Long enough to bridge the gap between two kernels. The front process shares these cores.
constexpr std::chrono::microseconds kSpinTime{100};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Whether the condition came true within the spin time.
template <class Condition>
bool spin_until(Condition condition) {
  if (condition()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      if (condition()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

Pool::Pool(Index threads) : runs_(threads > 1 ? threads : 1) {
  try {
    for (Index thread = 1; thread < threads; ++thread) {
      helpers_.emplace_back([this, thread] {
        while (wait_for_tasks(thread)) take_tasks(thread);
      });
    }
  } catch (...) {
    stop();
    throw;
  }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

Index Pool::progress() const {
  Index tasks = 0;
  for (const Run& run : runs_) tasks += run.finished.load(std::memory_order_relaxed);
  return tasks;
}

void Pool::share(Job job) {
  job_ = job;
  unfinished_.store(job.tasks, std::memory_order_relaxed);
  for (Index thread = threads() - 1; thread >= 0; --thread) {
    runs_[thread].unclaimed = run_start(thread + 1) - run_start(thread);
  }
  if (sleepers_ > 0) {
    // A sleeper holds the lock from its last look at the counter until it waits.
    mutex_.lock();
    mutex_.unlock();
    wake_.notify_all();
  }
  take_tasks(0);
  const auto finished = [this] { return unfinished_.load(std::memory_order_acquire) == 0; };
  if (spin_until(finished)) return;
  while (!finished()) std::this_thread::yield();
}

void Pool::take_tasks(Index thread) {
  Index finished = 0;
  for (Index step = 0; step < threads(); ++step) {
    const Index owner = (thread + step) % threads();
    std::atomic<Index>& unclaimed = runs_[owner].unclaimed;
    for (Index left; (left = unclaimed.load(std::memory_order_relaxed)) > 0;) {
      if (unclaimed.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) {
        job_.call(job_.body, run_start(owner + 1) - left, thread);
        runs_[thread].count_task();
        ++finished;
      }
    }
  }
  unfinished_.fetch_sub(finished, std::memory_order_release);
}

bool Pool::wait_for_tasks(Index thread) {
  const auto has_tasks = [&] { return runs_[thread].unclaimed > 0; };
  if (spin_until(has_tasks)) return true;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, [&] { return stopping_ || has_tasks(); });
  --sleepers_;
  return !stopping_;
}

}  // namespace skerry
