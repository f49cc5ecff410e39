// Views of the types and expressions that Relax and TIR share.
#ifndef TVMX_CPP_IR_EXPR_H_
#define TVMX_CPP_IR_EXPR_H_

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "cpp/ir/names.h"
#include "cpp/ir/value.h"

namespace tvmx::ir {

// Containers that are keyed by a node's identity.
template <typename T>
using NodeMap = std::unordered_map<Value, T, Value::Hash>;
using NodeSet = std::unordered_set<Value, Value::Hash>;

inline constexpr std::nullptr_t kNoSpan = nullptr;
inline constexpr DLDataType kBool{kDLBool, 8, 1};
inline constexpr DLDataType kInt32{kDLInt, 32, 1};
inline constexpr DLDataType kInt64{kDLInt, 64, 1};

// Source positions and descriptions of devices.
struct Metadata : Value {
  TVMX_VIEW(Metadata, Value, "ir.Span", "ir.GlobalInfo", "ir.EnvFunc")
};

struct Type : Value {
  TVMX_VIEW(Type, Value, "ir.Type")
  static inline const Global kIsBaseOf{"relax.TypeIsBaseOf"};
  // Whether every value of type `other` provably has this type.
  bool IsBaseOf(const Type& other) const { return kIsBaseOf(*this, other).To<bool>(); }
};

struct PrimType : Type {
  TVMX_VIEW(PrimType, Type, "ir.PrimType")
  TVMX_FIELD(DLDataType, dtype)
  static inline const Global kMake{"ir.PrimType"};
  static PrimType Make(DLDataType dtype) { return PrimType(kMake(dtype)); }
};

struct TupleType : Type {
  TVMX_VIEW(TupleType, Type, "ir.TupleType")
  TVMX_FIELD(std::vector<Type>, fields)
  static inline const Global kMake{"ir.TupleType"};
  static TupleType Make(const std::vector<Type>& fields) {
    return TupleType(kMake(fields, kNoSpan));
  }
};

struct Expr : Value {
  TVMX_VIEW(Expr, Value, "ir.Expr")
  TVMX_FIELD(Type, ty)
  // Whether this is a scalar of the given type.
  bool Has(DLDataType dtype) const {
    const auto scalar = ty().As<PrimType>();
    return scalar && Value(scalar->dtype()) == Value(dtype);
  }
};

// A Relax value, a symbol in a shape, a loop variable or a buffer: its type says which.
struct Var : Expr {
  TVMX_VIEW(Var, Expr, "ir.Var")
  TVMX_FIELD(std::string, name)
  static inline const Global kMake{"ir.Var"};
  static Var Make(const std::string& name, const Type& ty) { return Var(kMake(name, ty, kNoSpan)); }
};

struct GlobalVar : Expr {
  TVMX_VIEW(GlobalVar, Expr, "ir.GlobalVar")
  TVMX_FIELD(std::string, name_hint)
  static inline const Global kMake{"ir.GlobalVar"};
  static GlobalVar Make(const std::string& name, const Type& ty) {
    return GlobalVar(Expr(kMake(name)).with_ty(ty));
  }
};

struct Op : Expr {
  TVMX_VIEW(Op, Expr, "ir.Op")
  TVMX_FIELD(std::string, name)
  static inline const Global kGet{"ir.GetOp"};
  static Op Get(const char* name) { return Op(kGet(name)); }
};

struct Constant : Expr {
  TVMX_VIEW(Constant, Expr, "ir.Constant")
};

struct IntImm : Constant {
  TVMX_VIEW(IntImm, Constant, "ir.IntImm")
  TVMX_FIELD(int64_t, value)
  static inline const Global kMake{"ir.IntImm"};
  static IntImm Make(int64_t value, DLDataType dtype = kInt64) {
    return IntImm(kMake(dtype, value, kNoSpan));
  }
};

inline std::optional<int64_t> IntegerIn(const Expr& expr) {
  return expr.Is<IntImm>() ? std::optional(IntImm(expr).value()) : std::nullopt;
}

struct Call : Expr {
  TVMX_VIEW(Call, Expr, "ir.Call")
  TVMX_FIELD(Expr, op)
  TVMX_FIELD(std::vector<Expr>, args)
  TVMX_FIELD(Value, attrs)
  TVMX_FIELD(std::vector<Type>, ty_args)
  static inline const Global kMake{"ir.Call"};
  static Call Make(const Type& ty, const Expr& op, const std::vector<Expr>& args) {
    return Call(kMake(ty, op, args, nullptr, std::vector<Type>(), kNoSpan));
  }
  bool CallsOp(const char* name) const {
    const auto callee = op().As<Op>();
    return callee && callee->name() == name;
  }
};

struct Tuple : Expr {
  TVMX_VIEW(Tuple, Expr, "ir.Tuple")
  TVMX_FIELD(std::vector<Expr>, fields)
  static inline const Global kMake{"ir.Tuple"};
  static Tuple Make(const std::vector<Expr>& fields);
};

struct TupleGetItem : Expr {
  TVMX_VIEW(TupleGetItem, Expr, "ir.TupleGetItem")
  TVMX_FIELD(Expr, tuple_value)
  TVMX_FIELD(int64_t, index)
  static inline const Global kMake{"ir.TupleGetItem"};
  static TupleGetItem Make(const Expr& tuple, int64_t index);
};

struct Cast : Expr {
  TVMX_VIEW(Cast, Expr, "prim.Cast")
  TVMX_FIELD(Expr, value)
  static inline const Global kMake{"prim._cast"};
  // Folds constants, and leaves a value that has the type as it is.
  static Expr Make(const PrimType& ty, const Expr& value) {
    return Expr(kMake(ty, value, kNoSpan));
  }
};

struct Arithmetic : Expr {
  TVMX_VIEW(Arithmetic, Expr, "prim.Add", "prim.Sub", "prim.Mul", "prim.Div", "prim.Mod",
            "prim.FloorDiv", "prim.FloorMod", "prim.Min", "prim.Max")
  TVMX_FIELD(Expr, a)
  TVMX_FIELD(Expr, b)
  // The positions of the first three keys above.
  enum Kind : uint8_t { kSum, kDifference, kProduct };
  bool IsA(Kind kind) const { return kType.Find(*this) == kind; }
  static inline const Global kAdd{"prim._OpAdd"};
  static inline const Global kMul{"prim._OpMul"};
  static inline const Global kSub{"prim._OpSub"};
  static Expr Add(const Expr& a, const Expr& b) { return Expr(kAdd(a, b, kNoSpan)); }
  static Expr Mul(const Expr& a, const Expr& b) { return Expr(kMul(a, b, kNoSpan)); }
  static Expr Sub(const Expr& a, const Expr& b) { return Expr(kSub(a, b, kNoSpan)); }
};

struct Comparison : Expr {
  TVMX_VIEW(Comparison, Expr, "prim.EQ", "prim.NE", "prim.LT", "prim.LE", "prim.GT", "prim.GE")
  TVMX_FIELD(Expr, a)
  TVMX_FIELD(Expr, b)
};

struct And : Expr {
  TVMX_VIEW(And, Expr, "prim.And")
  TVMX_FIELD(Expr, a)
  TVMX_FIELD(Expr, b)
  static inline const Global kMake{"prim.And"};
  static And Make(const Expr& a, const Expr& b) { return And(kMake(a, b, kNoSpan)); }
};

struct Range : Value {
  TVMX_VIEW(Range, Value, "ir.Range")
  TVMX_FIELD(Expr, min)
  TVMX_FIELD(Expr, extent)
  static inline const Global kMake{"ir.Range_from_min_extent"};
  static Range Make(const Expr& min, const Expr& extent) {
    return Range(kMake(min, extent, kNoSpan));
  }
};

struct IterMap : Value {
  TVMX_VIEW(IterMap, Value, "sym.IterMapResult")
  TVMX_FIELD(std::vector<Value>, indices)
  static inline const Global kDetect{"sym.DetectIterMap"};
  // Whether `indices` provably determine each variable of `ranges`, wherever `predicate` holds.
  static bool IsOneToOne(const std::vector<Expr>& indices, const Entries& ranges,
                         const Expr& predicate) {
    const IterMap map(kDetect(indices, Map(ranges), predicate, /*bijective*/ 0,
                              /*simplify_trivial_iterators=*/true, /*analyzer=*/nullptr));
    return !map.indices().empty();
  }
};

// TVM's integer simplifier and prover.
struct Analyzer : Value {
  TVMX_VIEW(Analyzer, Value, "sym.Analyzer")
  static inline const Global kMake{"sym.Analyzer"};
  static inline const Global kSimplify{"sym.AnalyzerSimplify"};
  static Analyzer Make() { return Analyzer(kMake()); }
  Expr Simplify(const Expr& expr) const { return Expr(kSimplify(*this, expr, /*steps=*/2)); }
};

// Whether two nodes are the same up to the names of the variables that they define.
bool StructuralEqual(const Value& a, const Value& b);
int64_t StructuralHash(const Value& value);

}  // namespace tvmx::ir

#endif  // TVMX_CPP_IR_EXPR_H_
