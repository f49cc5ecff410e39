// What pattern matching did, for a backend's author.
#ifndef TVMX_CPP_PARTITION_REPORT_H_
#define TVMX_CPP_PARTITION_REPORT_H_

#include <map>
#include <string>
#include <vector>

namespace tvmx::partition {

enum class Reason { kLeak, kCycle, kOutlivesBlock, kInplace, kOverlap, kCheck };

// A match that was not grouped. Variables are given by name.
struct Declined {
  std::string pattern;
  std::string function;
  // The match's result.
  std::string root;
  Reason reason;
  // The variable at fault.
  std::string variable;
  // What it conflicts with, if anything: its outside user, the in-place call or the other match.
  std::string other;

  std::string Describe() const;
};

struct Report {
  // How many groups each pattern made.
  std::map<std::string, int> matched;
  std::vector<Declined> declined;

  std::string Describe() const;
};

}  // namespace tvmx::partition

#endif  // TVMX_CPP_PARTITION_REPORT_H_
