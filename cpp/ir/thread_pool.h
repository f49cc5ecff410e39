// TVM's thread pool. Each calling thread has a pool of its own.
#ifndef TVMX_CPP_IR_THREAD_POOL_H_
#define TVMX_CPP_IR_THREAD_POOL_H_

#include <string>
#include <vector>

#include "cpp/ir/names.h"

namespace tvmx::ir {

struct ThreadPool {
  static inline const Global kConfigure{"runtime.config_threadpool"};
  static inline const Global kThreadsInUse{"runtime.NumThreads"};

  // Uses `threads` threads, and lets each of them and the caller run on any of `cpus`. If the
  // pool does not exist yet it is made with one thread for each of `cpus`, and it never grows.
  static void Share(int threads, const std::vector<int>& cpus) {
    constexpr int kShareAllCores = -3;
    std::vector<std::string> names;
    names.reserve(cpus.size());
    for (const int cpu : cpus) names.push_back(std::to_string(cpu));
    kConfigure(kShareAllCores, threads, names);
  }

  static int64_t ThreadsInUse() { return kThreadsInUse().To<int64_t>(); }
};

}  // namespace tvmx::ir

#endif  // TVMX_CPP_IR_THREAD_POOL_H_
