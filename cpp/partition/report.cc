#include "cpp/partition/report.h"

#include <string>

namespace tvmx::partition {
namespace {

std::string Explain(const Declined& match) {
  const std::string variable = "`" + match.variable + "`";
  const std::string other = "`" + match.other + "`";
  switch (match.reason) {
    case Reason::kLeak:
      return variable + " is also used by " + other + ", outside the match";
    case Reason::kCycle:
      if (match.other.empty()) return variable + " is both an intermediate and an input";
      return variable + " leaves the match for " + other + ", which the match depends on";
    case Reason::kOutlivesBlock:
      return variable + " outlives its dataflow block";
    case Reason::kInplace:
      return "moving " + variable + " would reorder the in-place call " + other;
    case Reason::kOverlap:
      return variable + " belongs to the match at " + other;
    case Reason::kCheck:
      break;
  }
  return "the pattern's check refused it";
}

}  // namespace

std::string Declined::Describe() const {
  return pattern + " declined at `" + root + "` in " + function + ": " + Explain(*this);
}

std::string Report::Describe() const {
  std::string text;
  for (const auto& [pattern, count] : matched) {
    text += pattern + " matched " + std::to_string(count) + (count == 1 ? " time\n" : " times\n");
  }
  for (const Declined& match : declined) text += match.Describe() + "\n";
  return text.empty() ? "no pattern matched" : text.substr(0, text.size() - 1);
}

}  // namespace tvmx::partition
