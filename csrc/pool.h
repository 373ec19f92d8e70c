// Threads that take tasks from a shared counter.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels.h"

namespace skerry {

// The caller works too, and waits for tasks, never for threads: one that has lost its core to the
// front process holds nothing up unless it is in the middle of a task. One caller at a time.
class Pool {
 public:
  explicit Pool(Index threads);
  ~Pool();

  Index threads() const { return Index(helpers_.size()) + 1; }

  // Calls body(task, thread) once for each task. The body must not throw.
  template <class Body>
  void run(Index tasks, const Body& body) {
    if (tasks <= 1 || helpers_.empty()) {
      for (Index task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    const auto call = [](const void* erased, Index task, Index thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    };
    share({tasks, &body, call});
  }

 private:
  struct Job {
    Index tasks;
    const void* body;
    void (*call)(const void* body, Index task, Index thread);
  };

  void share(Job job);
  void take_tasks(Index thread);
  bool wait_for_tasks();
  void stop();

  // A thread reads the job only after it has claimed a task, and until then the job can't end.
  alignas(64) std::atomic<Index> unclaimed_{0};
  Job job_{};
  alignas(64) std::atomic<Index> unfinished_{0};
  alignas(64) std::atomic<int> sleepers_{0};
  bool stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> helpers_;
};

}  // namespace skerry
