#include <doctest/doctest.h>

#include <vector>

#include "cpp/ir/names.h"
#include "cpp/ir/traverse.h"
#include "tests/cpp/programs.h"

namespace tvmx::ir {
namespace {

using testing::ErrorOf;

Var Symbol(const char* name) { return Var::Make(name, PrimType::Make(kInt64)); }

// Every test links all passes, so the list holds every name that the extension has.
TEST_CASE("the installed TVM has every type, field and global function that we name") {
  CHECK(Name::All().size() > 100);
  for (const Name* name : Name::All()) CHECK(ErrorOf([&] { name->Resolve(); }) == "");
}

TEST_CASE("a name that TVM lacks is an error that gives it") {
  CHECK(ErrorOf([] { TypeKey{"ir.Absent"}.Resolve(); }).find("type ir.Absent") !=
        std::string::npos);
  CHECK(ErrorOf([] { Field(Var::kType, "absent").Resolve(); }).find("ir.Var.absent") !=
        std::string::npos);
  CHECK(ErrorOf([] { Global("ir.absent")(); }).find("function ir.absent") != std::string::npos);
}

TEST_CASE("a wrong node type is an error") {
  const Expr number = IntImm::Make(3);
  CHECK(number.Is<Constant>());
  CHECK_FALSE(number.As<Var>().has_value());
  CHECK(ErrorOf([&] { number.To<Var>(); }) == "TypeError: expected ir.Var, got ir.IntImm");
  CHECK(ErrorOf([&] { Var::name_field.Get(number); }).starts_with("TypeError"));
  CHECK(ErrorOf([] { Value().To<Var>(); }) == "TypeError: expected ir.Var, got None");
  CHECK(ErrorOf([] { Value(std::vector{1, 2}).To<std::vector<Var>>(); }).starts_with("TypeError"));
}

TEST_CASE("with_ changes a copy") {
  const Var old_var = Symbol("n");
  CHECK(old_var.with_name("m").name() == "m");
  CHECK(old_var.name() == "n");
}

TEST_CASE("Substitute folds what becomes constant and keeps the rest") {
  const Var n = Symbol("n");
  const Expr size = Arithmetic::Mul(n, IntImm::Make(4));
  CHECK(IntImm(Substitute(size, {{n, IntImm::Make(3)}})).value() == 12);
  CHECK(Substitute(size, {{Symbol("m"), n}}) == size);
}

TEST_CASE("Instantiate shares no variable with the original") {
  const PrimFunc kernel = testing::CopyKernel(Symbol("n"));
  NodeMap<Expr> renamed;
  const Value copy = Instantiate(kernel, renamed);
  CHECK(StructuralEqual(copy, kernel));
  CHECK(renamed.size() == 5);
  for (const Var& var : Collect<Var>(copy)) CHECK_FALSE(renamed.contains(var));
}

}  // namespace
}  // namespace tvmx::ir
