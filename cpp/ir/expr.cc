#include "cpp/ir/expr.h"

#include <vector>

namespace tvmx::ir {
namespace {
const Global kStructuralEqual{"ffi.StructuralEqual"};
const Global kStructuralHash{"ffi.StructuralHash"};
}  // namespace

Tuple Tuple::Make(const std::vector<Expr>& fields) {
  std::vector<Type> types;
  types.reserve(fields.size());
  for (const Expr& field : fields) types.push_back(field.ty());
  return Tuple(Expr(kMake(fields, kNoSpan)).with_ty(TupleType::Make(types)));
}

TupleGetItem TupleGetItem::Make(const Expr& tuple, int64_t index) {
  const Type ty = TupleType(tuple.ty()).fields().at(index);
  return TupleGetItem(Expr(kMake(tuple, index, kNoSpan)).with_ty(ty));
}

bool StructuralEqual(const Value& a, const Value& b) {
  return kStructuralEqual(a, b, /*map_free_vars=*/false, /*skip_tensor_content=*/false).To<bool>();
}

int64_t StructuralHash(const Value& value) {
  return kStructuralHash(value, /*map_free_vars=*/false, /*skip_tensor_content=*/false)
      .To<int64_t>();
}

}  // namespace tvmx::ir
