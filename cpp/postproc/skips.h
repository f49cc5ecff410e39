// Counts the steps that a postproc left out, by cause.
#ifndef TVMX_CPP_POSTPROC_SKIPS_H_
#define TVMX_CPP_POSTPROC_SKIPS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace tvmx::postproc {

// python/tvmx/_core.pyi documents these.
enum class Step : uint8_t { kParallel, kVectorize, kDecompose };
enum class Obstacle : uint8_t { kDependence, kExtent, kBody, kRefused };

class Skips {
 public:
  using Counts = std::map<std::pair<Step, Obstacle>, int64_t>;

  static std::shared_ptr<Skips> Shared() {
    static const auto kShared = std::make_shared<Skips>();
    return kShared;
  }

  void Add(Step step, Obstacle obstacle) {
    const std::scoped_lock lock(mutex_);
    ++counts_[{step, obstacle}];
  }

  Counts counts() const {
    const std::scoped_lock lock(mutex_);
    return counts_;
  }

 private:
  mutable std::mutex mutex_;
  Counts counts_;
};

}  // namespace tvmx::postproc

#endif  // TVMX_CPP_POSTPROC_SKIPS_H_
