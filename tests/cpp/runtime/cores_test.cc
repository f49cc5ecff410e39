#include "cpp/runtime/cores.h"

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace tvmx::runtime {
namespace {

// A mock file system with eight logical CPUs, where CPUs n and n + 4 share a core.
class Machine {
 public:
  Machine() {
    REQUIRE(mkdtemp(root_.data()) != nullptr);
    for (int cpu = 0; cpu < 8; ++cpu) {
      Write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
            std::to_string(cpu % 4) + "," + std::to_string((cpu % 4) + 4));
    }
  }
  ~Machine() { std::filesystem::remove_all(root_); }

  void Write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = root_ + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }

  int Cores(const std::vector<int>& cpus = {0, 1, 2, 3, 4, 5, 6, 7}) const {
    return CountCores(cpus, root_);
  }

 private:
  std::string root_ = std::filesystem::temp_directory_path() / "machine-XXXXXX";
};

TEST_CASE_FIXTURE(Machine, "hardware threads of one core count once") {
  CHECK(Cores() == 4);
  CHECK(Cores({0, 4}) == 1);
  CHECK(Cores({1, 4, 5}) == 2);
}

TEST_CASE_FIXTURE(Machine, "a CPU with no topology is a core") { CHECK(Cores({0, 8, 9}) == 3); }

TEST_CASE_FIXTURE(Machine, "the tightest cgroup v2 ancestor caps the count") {
  Write("proc/self/cgroup", "0::/pod/job");
  Write("sys/fs/cgroup/pod/job/cpu.max", "max 100000");
  CHECK(Cores() == 4);
  Write("sys/fs/cgroup/pod/job/cpu.max", "300000 100000");
  CHECK(Cores() == 3);
  Write("sys/fs/cgroup/pod/cpu.max", "250000 100000");
  CHECK(Cores() == 2);
  Write("sys/fs/cgroup/cpu.max", "50000 100000");
  CHECK(Cores() == 1);
}

TEST_CASE_FIXTURE(Machine, "cgroup v1 is read from the cpu controller alone") {
  Write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/job\n0::/");
  Write("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100000");
  Write("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  CHECK(Cores() == 4);
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000");
  CHECK(Cores() == 2);
}

}  // namespace
}  // namespace tvmx::runtime
