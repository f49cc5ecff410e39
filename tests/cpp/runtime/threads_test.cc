#include "cpp/runtime/threads.h"

#include <doctest/doctest.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cpp/ir/thread_pool.h"
#include "cpp/runtime/cores.h"

namespace tvmx::runtime {
namespace {

using ir::ThreadPool;

// Each thread starts with no pool and no count.
void OnNewThread(const std::function<void()>& body) { std::thread(body).join(); }

std::set<pid_t> ThreadIds() {
  std::set<pid_t> ids;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    ids.insert(std::stoi(task.path().filename()));
  }
  return ids;
}

TEST_CASE("the global function takes every usable core and keeps the caller's affinity") {
  static const ir::Global kConfigure{"tvmx.runtime.configure_threads"};
  OnNewThread([] {
    const std::vector<int> before = AllowedCpus();
    kConfigure();
    CHECK(ThreadPool::ThreadsInUse() == UsableCores());
    CHECK(AllowedCpus() == before);
  });
}

TEST_CASE("TVM_NUM_THREADS wins") {
  setenv("TVM_NUM_THREADS", "3", 1);
  OnNewThread([] {
    ConfigureThreads();
    CHECK(ThreadPool::ThreadsInUse() == 3);
  });
  unsetenv("TVM_NUM_THREADS");
}

TEST_CASE("a chosen count lasts until the default is asked for") {
  OnNewThread([] {
    SetThreads(1);
    ConfigureThreads();
    CHECK(ThreadPool::ThreadsInUse() == 1);
    SetThreads(std::nullopt);
    CHECK(ThreadPool::ThreadsInUse() == UsableCores());
    CHECK_THROWS_AS(SetThreads(0), std::invalid_argument);
  });
}

TEST_CASE("workers stay on the caller's CPUs") {
  OnNewThread([] {
    cpu_set_t only_last;
    CPU_ZERO(&only_last);
    CPU_SET(AllowedCpus().back(), &only_last);
    REQUIRE(sched_setaffinity(0, sizeof(only_last), &only_last) == 0);
    const std::set<pid_t> before = ThreadIds();
    SetThreads(2);

    int checked = 0;
    for (const pid_t id : ThreadIds()) {
      if (before.contains(id) && id != gettid()) continue;
      cpu_set_t mask;
      REQUIRE(sched_getaffinity(id, sizeof(mask), &mask) == 0);
      CHECK(CPU_EQUAL(&mask, &only_last));
      ++checked;
    }
    CHECK(checked == 2);
  });
}

}  // namespace
}  // namespace tvmx::runtime
