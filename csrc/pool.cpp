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

}  // namespace

bool Pool::Wanted::fetch_some() {
  if (next >= end) return false;
  for (int line = 0; line < 8; ++line, next += 64) __builtin_prefetch(next, 0, 2);
  return true;
}

// Whether the condition came true within the spin time.
template <class Condition>
bool Pool::spin_until(Index thread, Condition condition) {
  if (condition()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      if (condition()) return true;
      if (!runs_[thread].wanted.fetch_some()) relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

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
    runs_[thread].unclaimed =
        Tasks{int32_t(run_start(job.tasks, thread)), int32_t(run_start(job.tasks, thread + 1))};
  }
  if (sleepers_ > 0) {
    // A sleeper holds the lock from its last look at the counter until it waits.
    mutex_.lock();
    mutex_.unlock();
    wake_.notify_all();
  }
  take_tasks(0);
  const auto finished = [this] { return unfinished_.load(std::memory_order_acquire) == 0; };
  if (spin_until(0, finished)) return;
  while (!finished()) std::this_thread::yield();
}

void Pool::take_tasks(Index thread) {
  Index finished = 0;
  for (Index step = 0; step < threads(); ++step) {
    const Index owner = (thread + step) % threads();
    std::atomic<Tasks>& unclaimed = runs_[owner].unclaimed;
    for (Tasks left; left = unclaimed.load(std::memory_order_relaxed), left.first < left.end;) {
      const bool own = owner == thread;
      const Tasks rest = {left.first + own, left.end - !own};
      if (unclaimed.compare_exchange_weak(left, rest, std::memory_order_acquire)) {
        job_.call(job_.body, own ? left.first : rest.end, thread);
        runs_[thread].count_task();
        ++finished;
      }
    }
  }
  unfinished_.fetch_sub(finished, std::memory_order_release);
}

bool Pool::wait_for_tasks(Index thread) {
  const auto has_tasks = [&] {
    const Tasks left = runs_[thread].unclaimed;
    return left.first < left.end;
  };
  if (spin_until(thread, has_tasks)) return true;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, [&] { return stopping_ || has_tasks(); });
  --sleepers_;
  return !stopping_;
}

}  // namespace skerry
