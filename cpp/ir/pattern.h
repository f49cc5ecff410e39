// Views of Relax's dataflow patterns.
#ifndef TVMX_CPP_IR_PATTERN_H_
#define TVMX_CPP_IR_PATTERN_H_

#include <optional>
#include <string>
#include <vector>

#include "cpp/ir/relax.h"

namespace tvmx::ir {

struct Pattern : Value {
  TVMX_VIEW(Pattern, Value, "relax.dpl.DFPattern")
  static inline const Global kMatch{"relax.dpl.extract_matched_expr"};

  // A map from each part of the pattern to what it matched, or null. The match looks through the
  // variables in `bindings`, and takes time in proportion to their number.
  Value Match(const Expr& expr, const Entries& bindings) const {
    return kMatch(*this, expr, Map(bindings));
  }
};

// A pattern that matches how a value is computed, and so takes its binding into the match.
struct NodePattern : Pattern {
  TVMX_VIEW(NodePattern, Pattern, "relax.dpl.CallPattern", "relax.dpl.TupleGetItemPattern",
            "relax.dpl.TuplePattern", "relax.dpl.UnorderedTuplePattern")
};

struct CallPattern : NodePattern {
  TVMX_VIEW(CallPattern, NodePattern, "relax.dpl.CallPattern")
  TVMX_FIELD(Pattern, op)
};

struct TupleGetItemPattern : NodePattern {
  TVMX_VIEW(TupleGetItemPattern, NodePattern, "relax.dpl.TupleGetItemPattern")
};

struct ExprPattern : Pattern {
  TVMX_VIEW(ExprPattern, Pattern, "relax.dpl.ExprPattern")
  TVMX_FIELD(Expr, expr)
};

struct WildcardPattern : Pattern {
  TVMX_VIEW(WildcardPattern, Pattern, "relax.dpl.WildcardPattern")
};

struct AndPattern : Pattern {
  TVMX_VIEW(AndPattern, Pattern, "relax.dpl.AndPattern")
};

// Two patterns for one value.
struct PatternPair : Pattern {
  TVMX_VIEW(PatternPair, Pattern, "relax.dpl.OrPattern", "relax.dpl.AndPattern")
  TVMX_FIELD(Pattern, left)
  TVMX_FIELD(Pattern, right)
};

// A pattern with a further condition on the same value.
struct RefinedPattern : Pattern {
  TVMX_VIEW(RefinedPattern, Pattern, "relax.dpl.AttrPattern", "relax.dpl.DataTypePattern",
            "relax.dpl.ShapePattern", "relax.dpl.TypePattern")
  TVMX_FIELD(Pattern, pattern)
};

// An entry of a backend's pattern table. The two callbacks may be null.
struct FusionPattern : Value {
  TVMX_VIEW(FusionPattern, Value, "relax.transform.FusionPattern")
  TVMX_FIELD(std::string, name)
  TVMX_FIELD(Pattern, pattern)
  TVMX_FIELD(Value, annotation_patterns)
  TVMX_FIELD(Value, check)
  TVMX_FIELD(Value, attrs_getter)
};

// What a pattern's check is given.
struct CheckContext : Value {
  TVMX_VIEW(CheckContext, Value, "relax.transform.PatternCheckContext")
  TVMX_FIELD(Expr, matched_expr)
  TVMX_FIELD(Value, annotated_expr)
  TVMX_FIELD(Value, matched_bindings)
  TVMX_FIELD(Value, var_usages)
  TVMX_FIELD(Value, value_to_bound_var)
  static inline const Global kMake{"ffi.MakeObjectFromPackedArgs"};
  static inline const Global kUseDef{"relax.analysis.udchain"};

  // A context with the fields that all matches in `block` share. Setting those is linear in the
  // size of the block, so each match copies this one.
  static CheckContext Make(const DataflowBlock& block, const Entries& value_to_var) {
    const Value empty = Map({});
    return CheckContext(kMake("relax.transform.PatternCheckContext", "matched_expr",
                              Tuple::Make({}), "annotated_expr", empty, "matched_bindings", empty,
                              "var_usages", kUseDef(block), "value_to_bound_var",
                              Map(value_to_var)));
  }
};

}  // namespace tvmx::ir

#endif  // TVMX_CPP_IR_PATTERN_H_
