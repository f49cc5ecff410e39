#include "cpp/analysis/dependence.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "cpp/analysis/linear.h"

namespace tvmx::analysis {
namespace {

using namespace ir;

const Global kFloorDiv{"prim._OpFloorDiv"};
const Global kFloorMod{"prim._OpFloorMod"};
const Global kFor{"tirx.For"};
const Global kLoad{"tirx.BufferLoad"};
const Global kStore{"tirx.BufferStore"};

Expr Int(int64_t value) { return IntImm::Make(value); }
Var Index(const char* name) { return Var::Make(name, PrimType::Make(kInt64)); }
Var Buffer(size_t rank) {
  return Var::Make("y", BufferType::Make(PrimType::Make(kInt64), std::vector(rank, Int(999))));
}
For Loop(const Var& var, int64_t extent, const Value& body) {
  return For(
      kFor(var, Int(0), Int(extent), For::kSerial, body, nullptr, nullptr, nullptr, kNoSpan));
}
Expr Load(const Var& buffer, const std::vector<Expr>& at) {
  return Expr(kLoad(buffer, at, kNoSpan));
}
Value Store(const Var& buffer, const std::vector<Expr>& at, const Expr& value) {
  return kStore(buffer, value, at, kNoSpan);
}
bool Carries(const For& loop, bool is_private = false) {
  return MayCarryDependence(std::vector{loop}, [=](const Var&) { return is_private; });
}

// `outer * i + inner * j + constant`
struct Affine {
  int64_t outer, inner, constant;
  Expr Of(const Var& i, const Var& j) const {
    const Expr terms =
        Arithmetic::Add(Arithmetic::Mul(i, Int(outer)), Arithmetic::Mul(Int(inner), j));
    return Arithmetic::Sub(terms, Int(-constant));
  }
  int64_t At(int64_t i, int64_t j) const { return (outer * i) + (inner * j) + constant; }
};

// Whether `y[write] = y[read]` over 4 x 3 touches in one row what another row writes.
bool Collides(const Affine& write, const Affine& read) {
  std::map<int64_t, std::set<int64_t>> writers;
  for (int n = 0; n < 12; ++n) writers[write.At(n / 3, n % 3)].insert(n / 3);
  for (int n = 0; n < 12; ++n) {
    for (const Affine& access : {write, read}) {
      const auto& rows = writers[access.At(n / 3, n % 3)];
      if (rows.size() > rows.count(n / 3)) return true;
    }
  }
  return false;
}

TEST_CASE("like terms are gathered") {
  const Var i = Index("i");
  const Var j = Index("j");
  const Linear sum(Arithmetic::Sub(Affine{4, 2, 7}.Of(i, j), Affine{1, 2, 3}.Of(i, j)));
  CHECK(sum.FactorOf(i) == 3);
  CHECK(sum.terms().size() == 1);
  CHECK(sum.constant() == 4);
}

TEST_CASE("no affine dependence is missed, and tiles are cleared") {
  const Var i = Index("i");
  const Var j = Index("j");
  const Var y = Buffer(1);
  const auto carries = [&](const Affine& write, const Affine& read) {
    return Carries(Loop(i, 4, Loop(j, 3, Store(y, {write.Of(i, j)}, Load(y, {read.Of(i, j)})))));
  };
  CHECK_FALSE(carries({3, 1, 0}, {3, -1, 2}));
  CHECK_FALSE(carries({1, 4, 0}, {1, 8, 0}));

  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  const auto draw = [&](int64_t most) {
    return std::uniform_int_distribution(-most, most)(random);
  };
  int cleared = 0;
  for (int n = 0; n < 1000; ++n) {
    const Affine write{draw(8), draw(5), draw(1)};
    const Affine read{n % 4 == 0 ? draw(8) : write.outer, draw(5), draw(1)};
    if (carries(write, read)) continue;
    ++cleared;
    CHECK_FALSE(Collides(write, read));
  }
  CHECK(cleared > 50);
}

TEST_CASE("a fused loop is cleared only if all its digits are in the index") {
  const Var i = Index("i");
  const Expr high(kFloorDiv(i, Int(4), kNoSpan));
  const Expr low(kFloorMod(i, Int(4), kNoSpan));
  CHECK_FALSE(Carries(Loop(i, 12, Store(Buffer(2), {high, low}, i))));
  CHECK(Carries(Loop(i, 12, Store(Buffer(2), {high, Int(0)}, i))));
  CHECK(Carries(Loop(i, 12, Store(Buffer(2), {low, low}, i))));
}

TEST_CASE("a scatter carries one unless its buffer is private") {
  const Var i = Index("i");
  const For scatter = Loop(i, 8, Store(Buffer(1), {Arithmetic::Add(i, Load(Buffer(1), {i}))}, i));
  CHECK(Carries(scatter));
  CHECK_FALSE(Carries(scatter, /*is_private=*/true));
}

}  // namespace
}  // namespace tvmx::analysis
