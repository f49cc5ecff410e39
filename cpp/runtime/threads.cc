#include "cpp/runtime/threads.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpp/ir/thread_pool.h"
#include "cpp/runtime/cores.h"

namespace tvmx::runtime {
namespace {

thread_local bool is_configured = false;
thread_local std::optional<int> requested;

int DefaultThreads() {
  const char* text = std::getenv("TVM_NUM_THREADS");
  if (text == nullptr) return UsableCores();
  // As in TVM, anything but a positive number means one thread.
  return std::max(1, static_cast<int>(std::strtol(text, nullptr, 10)));
}

const bool kRegistered =
    ir::RegisterGlobal("tvmx.runtime.configure_threads", [](const std::vector<ir::Value>&) {
      ConfigureThreads();
      return ir::Value();
    });

}  // namespace

int UsableCores() { return CountCores(AllowedCpus()); }

void SetThreads(std::optional<int> threads) {
  if (is_configured && threads == requested) return;
  if (threads && *threads < 1) {
    throw std::invalid_argument("threads must be at least 1, not " + std::to_string(*threads));
  }
  const int count = threads ? *threads : DefaultThreads();
  const std::vector<int> allowed = AllowedCpus();
  // The first list's length sizes a new pool, with room to go back to the default later. The
  // second frees the workers to run on every allowed CPU, and restores the caller's affinity.
  std::vector<int> one_per_worker = allowed;
  one_per_worker.resize(std::max(count, UsableCores()), allowed.at(0));
  ir::ThreadPool::Share(count, one_per_worker);
  ir::ThreadPool::Share(count, allowed);
  requested = threads;
  is_configured = true;
}

void ConfigureThreads() {
  if (!is_configured) SetThreads(std::nullopt);
}

}  // namespace tvmx::runtime
