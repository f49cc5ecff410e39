// Runs a kernel's blocks one by one, with a fiber for each thread.
//
// A kernel that was compiled with the compiler's sanitizer hooks reports each access here. That
// finds races, reads of unwritten shared memory, and accesses that are misaligned or out of bounds.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks

#include "device.h"

#include <malloc.h>
#include <setjmp.h>  // NOLINT(modernize-deprecated-headers): for _setjmp
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <unordered_map>
#include <vector>

extern "C" void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message);

namespace emulated {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kStackBytes = 64 * 1024;
constexpr int kPointerType = 4;
constexpr int64_t kNobody = -1, kSeveral = -2;

enum class State : std::uint8_t { kReady, kAtBarrier, kInExchange, kDone };

struct Fiber {
  jmp_buf resume;
  bool started = false;
  State state = State::kDone;
  int line = 0;
  int exchanges = 0;
};

struct Visit {
  int64_t block = kNobody, thread = kNobody, epoch = 0;
};

struct History {
  Visit write, read;
};

alignas(64) char stacks[kMaxThreads][kStackBytes];
std::array<Fiber, kMaxThreads> fibers;
// A thread may make its next offer before the others have read this one.
std::array<std::array<Offer, kMaxThreads>, 2> offers;
jmp_buf scheduler;

const Launch* launch;
Dim grid, shape;
int current;
int64_t block, epoch;
const char* failure;
std::vector<std::pair<const char*, const char*>> tensors;
std::unordered_map<const char*, History> global_history, shared_history;

void Yield(State state) {
  fibers[current].state = state;
  if (_setjmp(fibers[current].resume) == 0) _longjmp(scheduler, 1);
}

void FiberMain() {
  while (true) {
    launch->kernel(launch->args);
    Yield(State::kDone);
  }
}

void Resume(int thread) {
  current = thread;
  if (_setjmp(scheduler) != 0) return;
  if (fibers[thread].started) _longjmp(fibers[thread].resume, 1);
  fibers[thread].started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, kStackBytes};
  makecontext(&context, FiberMain, 0);
  setcontext(&context);
}

void Fail(const char* reason) {
  failure = reason;
  Yield(State::kDone);
}

// Lets a group of threads go on if all of them wait in this state, at the same line.
bool Release(int first, int count, State state) {
  Fiber* const begin = &fibers[first];
  const auto waits = [&](const Fiber& f) { return f.state == state && f.line == begin->line; };
  if (!std::all_of(begin, begin + count, waits)) return false;
  std::for_each(begin, begin + count, [](Fiber& f) { f.state = State::kReady; });
  return true;
}

void RunBlock(int threads) {
  for (int t = 0; t < threads; ++t) fibers[t].state = State::kReady, fibers[t].exchanges = 0;
  if (!shared_history.empty()) shared_history = decltype(shared_history)();
  for (bool moved = true; moved;) {
    for (int t = 0; t < threads && !failure; ++t)
      if (fibers[t].state == State::kReady) Resume(t);
    if (failure) return;
    moved = Release(0, threads, State::kAtBarrier);
    epoch += moved;
    for (int t = 0; t + kWarp <= threads; t += kWarp)
      moved |= Release(t, kWarp, State::kInExchange);
  }
  const auto is_done = [](const Fiber& f) { return f.state == State::kDone; };
  if (!std::all_of(fibers.begin(), fibers.begin() + threads, is_done))
    failure = "some threads wait at a barrier or a shuffle that others do not reach";
}

Dim Unravel(int64_t flat, Dim extents) {
  return {static_cast<unsigned>(flat % extents.x),
          static_cast<unsigned>(flat / extents.x % extents.y),
          static_cast<unsigned>(flat / extents.x / extents.y)};
}

bool Races(const Visit& other) {
  if (other.block == kNobody) return false;
  return other.block != block || (other.epoch == epoch && other.thread != current);
}

void Touch(const char* address, int64_t size, bool writes) {
  if (address >= stacks[current] && address < stacks[current] + kStackBytes) return;
  if (address >= stacks[0] && address < stacks[0] + sizeof stacks)
    Fail("an access is out of bounds");
  const auto holds = [&](auto span) {
    return address >= span.first && address + size <= span.second;
  };
  const bool is_shared = holds(std::pair(launch->shared_begin, launch->shared_end));
  if (!is_shared && std::none_of(tensors.begin(), tensors.end(), holds))
    Fail("an access is out of bounds");
  for (int64_t offset = 0; offset < size; offset += 2) {
    auto& [write, read] = (is_shared ? shared_history : global_history)[address + offset];
    if (is_shared && !writes && write.block == kNobody) Fail("unwritten shared memory is read");
    if (Races(write) || (writes && Races(read))) Fail("two threads race");
    if (writes) {
      write = {block, current, epoch};
    } else {
      const bool from_two_blocks = read.block != kNobody && read.block != block;
      read = {from_two_blocks ? kSeveral : block, Races(read) ? kSeveral : current, epoch};
    }
  }
}

}  // namespace

int Run(const Launch& what) {
  launch = &what, failure = nullptr, grid = shape = {1, 1, 1};
  const int given = what.count - static_cast<int>(std::strlen(what.axes));
  for (int n = given; n < what.count; ++n) {
    const char axis = what.axes[n - given];
    const int64_t extent = what.args[n].integer;
    if (extent < 1 || extent > (axis == 'X' ? INT32_MAX : UINT16_MAX))
      failure = "a bad launch size";
    Dim& dim = axis < 'a' ? grid : shape;
    (axis % 32 == 'x' % 32 ? dim.x : axis % 32 == 'y' % 32 ? dim.y : dim.z) = extent;
  }
  const int64_t threads = 1LL * shape.x * shape.y * shape.z;
  if (threads > kMaxThreads) failure = "a block has too many threads";
  tensors.clear();
  for (int n = 0; n < given; ++n) {
    if (what.args[n].type != kPointerType) continue;
    const char* begin = static_cast<char*>(what.args[n].pointer);
    tensors.emplace_back(begin, begin + malloc_usable_size(what.args[n].pointer));
  }
  global_history = decltype(global_history)();
  for (block = 0; block < 1LL * grid.x * grid.y * grid.z && !failure; ++block)
    RunBlock(static_cast<int>(threads));
  if (!failure) return 0;
  fibers.fill({});
  TVMFFIErrorSetRaisedFromCStr("RuntimeError", failure);
  return -1;
}

Dim Thread() { return Unravel(current, shape); }
Dim Block() { return Unravel(block, grid); }
int Lane() { return current % kWarp; }

void Barrier(int line) {
  fibers[current].line = line;
  Yield(State::kAtBarrier);
}

const Offer* Exchange(const Offer& own) {
  auto& board = offers[fibers[current].exchanges++ % 2];
  board[current] = own;
  fibers[current].line = 0;
  Yield(State::kInExchange);
  return &board[current - Lane()];
}

}  // namespace emulated

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler's names
#define TVMX_HOOKS(size)                                                       \
  void __tsan_read##size(const char* at) { emulated::Touch(at, size, false); } \
  void __tsan_write##size(const char* at) { emulated::Touch(at, size, true); }

extern "C" {
TVMX_HOOKS(1);
TVMX_HOOKS(2);
TVMX_HOOKS(4);
TVMX_HOOKS(8);
TVMX_HOOKS(16);
void __tsan_read_range(const char* at, int64_t size) { emulated::Touch(at, size, false); }
void __tsan_write_range(const char* at, int64_t size) { emulated::Touch(at, size, true); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __ubsan_handle_out_of_bounds(void*, void*) { emulated::Fail("an access is out of bounds"); }
void __ubsan_handle_type_mismatch_v1(void*, void*) { emulated::Fail("an access is misaligned"); }
}
// NOLINTEND(bugprone-reserved-identifier)
