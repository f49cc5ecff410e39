// What kernels and the emulated device share.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): it is quicker to parse

namespace emulated {

struct Dim {
  unsigned x, y, z;
};

// An argument in tvm-ffi's calling convention.
struct Any {
  int type, padding;
  union {
    int64_t integer;
    double number;
    void* pointer;
  };
};

struct Launch {
  void (*kernel)(const Any*);
  const Any* args;
  int count;
  const char* axes;  // for each trailing argument: x, y or z in a block, or X, Y or Z in the grid
  const char* shared_begin;
  const char* shared_end;
};

int Run(const Launch& launch);
Dim Thread();
Dim Block();
void Barrier(int line);

// Waits for the whole warp, and returns what each of its threads has offered.
constexpr int kWarp = 32;
struct Offer {
  uint64_t words[6];
};
const Offer* Exchange(const Offer& own);
int Lane();

}  // namespace emulated
