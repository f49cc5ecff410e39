// Counts the processor cores that this process may use.
#ifndef TVMX_CPP_RUNTIME_CORES_H_
#define TVMX_CPP_RUNTIME_CORES_H_

#include <string>
#include <vector>

namespace tvmx::runtime {

// The logical CPUs in the calling thread's affinity mask.
std::vector<int> AllowedCpus();

// How many physical cores `cpus` cover, capped by the CPU quota of the process's control group
// and its ancestors. At least 1. `root` is the folder that holds `proc` and `sys`.
int CountCores(const std::vector<int>& cpus, const std::string& root = "");

}  // namespace tvmx::runtime

#endif  // TVMX_CPP_RUNTIME_CORES_H_
