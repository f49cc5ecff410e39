#include "cpp/runtime/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <set>
#include <sstream>
#include <string>
#include <vector>

namespace tvmx::runtime {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int>::max();

std::string FirstLine(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

int64_t PhysicalCores(const std::vector<int>& cpus, const std::string& root) {
  // The hardware threads of one core list the same siblings.
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string folder = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const std::string siblings = FirstLine(folder + "/topology/thread_siblings_list");
    cores.insert(siblings.empty() ? folder : siblings);
  }
  return static_cast<int64_t>(cores.size());
}

// The quota of one control group in whole cores. It rounds down, because one throttled worker
// stalls the whole pool.
int64_t GroupQuota(const std::string& folder) {
  std::string limit = FirstLine(folder + "/cpu.max");
  if (limit.empty()) {
    limit =
        FirstLine(folder + "/cpu.cfs_quota_us") + " " + FirstLine(folder + "/cpu.cfs_period_us");
  }
  // No limit reads "max" in cgroup v2 and -1 in v1.
  int64_t quota = 0;
  int64_t period = 0;
  std::istringstream(limit) >> quota >> period;
  return quota > 0 && period > 0 ? quota / period : kUnlimited;
}

int64_t Quota(const std::string& root) {
  int64_t quota = kUnlimited;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container may see its own group at the mount point, under a path that names the host's.
    const std::string mount = root + (is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (; group.starts_with('/'); group.erase(group.rfind('/'))) {
      quota = std::min(quota, GroupQuota(mount + group));
    }
    quota = std::min(quota, GroupQuota(mount));
  }
  return quota;
}

}  // namespace

std::vector<int> AllowedCpus() {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(0, sizeof(mask), &mask);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

int CountCores(const std::vector<int>& cpus, const std::string& root) {
  return static_cast<int>(std::max<int64_t>(1, std::min(PhysicalCores(cpus, root), Quota(root))));
}

}  // namespace tvmx::runtime
