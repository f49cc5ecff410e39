// Views of TIR.
#ifndef TVMX_CPP_IR_TIR_H_
#define TVMX_CPP_IR_TIR_H_

#include <optional>
#include <string>
#include <vector>

#include "cpp/ir/expr.h"
#include "cpp/ir/module.h"

namespace tvmx::ir {

// The type of a Var that is a buffer.
struct BufferType : Type {
  TVMX_VIEW(BufferType, Type, "tirx.BufferType")
  TVMX_FIELD(PrimType, dtype)
  TVMX_FIELD(std::string, storage_scope)
  TVMX_FIELD(std::vector<Expr>, shape)
  TVMX_FIELD(std::vector<Expr>, strides)
  TVMX_FIELD(Expr, elem_offset)
  static inline const Global kMake{"tirx.BufferType"};

  // A compact buffer with the default alignment.
  static BufferType Make(const PrimType& dtype, const std::vector<Expr>& shape,
                         const std::string& scope = "global") {
    const std::vector<Expr> none;
    return BufferType(kMake(scope, dtype, shape, /*strides=*/none, IntImm::Make(0), /*align=*/0,
                            /*offset_factor=*/0, /*layout=*/nullptr, /*address=*/none, kNoSpan));
  }
};

struct TensorLoad : Expr {
  TVMX_VIEW(TensorLoad, Expr, "ir.TensorLoad")
  TVMX_FIELD(Expr, source)
  TVMX_FIELD(std::vector<Expr>, indices)
};

struct TensorRegion : Expr {
  TVMX_VIEW(TensorRegion, Expr, "ir.TensorRegion")
  TVMX_FIELD(Expr, source)
  TVMX_FIELD(std::vector<Range>, region)
};

struct IterVar : Value {
  TVMX_VIEW(IterVar, Value, "tirx.IterVar")
  TVMX_FIELD(Var, var)
  TVMX_FIELD(std::string, thread_tag)
  TVMX_FIELD(int64_t, iter_type)
  static constexpr int64_t kSpatial = 0;
};

struct Stmt : Value {
  TVMX_VIEW(Stmt, Value, "tirx.Stmt")
};

struct SeqStmt : Stmt {
  TVMX_VIEW(SeqStmt, Stmt, "tirx.SeqStmt")
  TVMX_FIELD(std::vector<Stmt>, seq)
  static inline const Global kMake{"tirx.SeqStmt"};
  // One statement stands for itself. There must be at least one.
  static Stmt Make(const std::vector<Stmt>& seq) {
    return seq.size() == 1 ? seq[0] : Stmt(kMake(seq, kNoSpan));
  }
};

struct BufferStore : Stmt {
  TVMX_VIEW(BufferStore, Stmt, "tirx.BufferStore")
  TVMX_FIELD(Var, buffer)
  TVMX_FIELD(Expr, value)
  TVMX_FIELD(std::vector<Expr>, indices)
};

struct For : Stmt {
  TVMX_VIEW(For, Stmt, "tirx.For")
  TVMX_FIELD(Var, loop_var)
  TVMX_FIELD(Expr, min)
  TVMX_FIELD(Expr, extent)
  TVMX_FIELD(std::optional<Expr>, step)
  TVMX_FIELD(int64_t, kind)
  TVMX_FIELD(Value, annotations)
  static constexpr int64_t kSerial = 0;
  static constexpr int64_t kParallel = 1;
  static constexpr int64_t kVectorized = 2;
  TVMX_FIELD(Stmt, body)
};

struct While : Stmt {
  TVMX_VIEW(While, Stmt, "tirx.While")
};

struct Return : Stmt {
  TVMX_VIEW(Return, Stmt, "tirx.Return")
};

// A statement that may end a loop before its last iteration.
struct Exit : Stmt {
  TVMX_VIEW(Exit, Stmt, "tirx.Return", "tirx.Break", "tirx.AssertStmt")
};

struct Bind : Stmt {
  TVMX_VIEW(Bind, Stmt, "tirx.Bind")
  TVMX_FIELD(Var, var)
  TVMX_FIELD(Expr, value)
};

struct Evaluate : Stmt {
  TVMX_VIEW(Evaluate, Stmt, "tirx.Evaluate")
};

struct AllocBuffer : Stmt {
  TVMX_VIEW(AllocBuffer, Stmt, "tirx.AllocBuffer")
  TVMX_FIELD(Var, buffer)
};

// A view of memory that exists already.
struct DeclBuffer : Stmt {
  TVMX_VIEW(DeclBuffer, Stmt, "tirx.DeclBuffer")
  TVMX_FIELD(Var, buffer)
};

struct MatchBuffer : Value {
  TVMX_VIEW(MatchBuffer, Value, "s_tir.MatchBufferRegion")
  TVMX_FIELD(Var, buffer)
};

struct Block : Stmt {
  TVMX_VIEW(Block, Stmt, "s_tir.SBlock")
  TVMX_FIELD(std::string, name_hint)
  TVMX_FIELD(std::vector<IterVar>, iter_vars)
  TVMX_FIELD(std::vector<TensorRegion>, reads)
  TVMX_FIELD(std::vector<TensorRegion>, writes)
  TVMX_FIELD(std::vector<Var>, alloc_buffers)
  TVMX_FIELD(std::vector<Value>, match_buffers)
  TVMX_FIELD(Value, annotations)
  TVMX_FIELD(std::optional<Stmt>, init)
  TVMX_FIELD(Stmt, body)
};

struct BlockRealize : Stmt {
  TVMX_VIEW(BlockRealize, Stmt, "s_tir.SBlockRealize")
  TVMX_FIELD(std::vector<Expr>, iter_values)
  TVMX_FIELD(Expr, predicate)
  TVMX_FIELD(Block, block)
};

struct PrimFunc : BaseFunc {
  TVMX_VIEW(PrimFunc, BaseFunc, "tirx.PrimFunc")
  TVMX_FIELD(std::vector<Var>, params)
  TVMX_FIELD(Stmt, body)
  static inline const Global kMake{"tirx.PrimFunc"};

  static inline const Global kHasReshapePattern{"relax.analysis.has_reshape_pattern"};
  // Whether some block copies the first buffer to the last in order. The body must be a block.
  // On some symbolic shapes TVM's proof fails a check of its own, and then nothing is proved.
  bool HasReshapePattern() const {
    bool is_proved = false;
    Throws("InternalError", [&] { is_proved = kHasReshapePattern(*this).To<bool>(); });
    return is_proved;
  }

  static inline const Global kBufferHomes{"s_tir.analysis.detect_buffer_access_lca"};
  // A map from each buffer to the loop or block into which lowering may move its allocation.
  Value BufferHomes() const { return kBufferHomes(*this); }

  // A function that returns nothing.
  static PrimFunc Make(const std::vector<Var>& params, const Stmt& body, const Entries& attrs) {
    return PrimFunc(kMake(params, body, TupleType::Make({}), DictAttrs::Make(attrs), kNoSpan));
  }
};

}  // namespace tvmx::ir

#endif  // TVMX_CPP_IR_TIR_H_
