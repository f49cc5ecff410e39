workspace(name = "tvmx")

load("//third_party:environment.bzl", "environment")

# Python, TVM, pybind11 and doctest, as tools/bazel installed them.
environment(name = "environment")

# Bazel's built-in packages load these three, and would otherwise download them.
[local_repository(
    name = name,
    path = "third_party/stubs/" + name,
) for name in [
    "bazel_skylib",
    "rules_cc",
    "rules_python",
]]
