// Views of modules, of what all functions share, and of passes.
#ifndef TVMX_CPP_IR_MODULE_H_
#define TVMX_CPP_IR_MODULE_H_

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cpp/ir/expr.h"

namespace tvmx::ir {

// Keys of function attributes.
namespace attr {
inline constexpr const char* kCodegen = "Codegen";
inline constexpr const char* kComposite = "Composite";
inline constexpr const char* kForcePure = "relax.force_pure";
inline constexpr const char* kGlobalSymbol = "global_symbol";
inline constexpr const char* kIsScheduled = "tirx.is_scheduled";
inline constexpr const char* kNoAlias = "tirx.noalias";
inline constexpr const char* kNumInput = "num_input";
inline constexpr const char* kOpPattern = "op_pattern";
inline constexpr const char* kPrimitive = "Primitive";
inline constexpr const char* kSchedulable = "s_tir";
}  // namespace attr

// Values of `attr::kOpPattern`. Each kind up to kInjective fuses with what reads it.
namespace op_pattern {
inline constexpr int64_t kInjective = 2;
inline constexpr int64_t kOpaque = 8;
}  // namespace op_pattern

struct Target : Value {
  TVMX_VIEW(Target, Value, "target.Target")
  TVMX_FIELD(std::vector<std::string>, keys)
  static inline const Global kCurrent{"target.TargetCurrent"};
  static std::optional<Target> Current() { return kCurrent(/*allow_none=*/true).As<Target>(); }
};

struct DictAttrs : Value {
  TVMX_VIEW(DictAttrs, Value, "ir.DictAttrs")
  static inline const Global kGetDict{"ir.DictAttrsGetDict"};
  static inline const Global kMake{"ffi.MakeObjectFromPackedArgs"};
  static DictAttrs Make(const Entries& entries) {
    return DictAttrs(kMake("ir.DictAttrs", "__dict__", Map(entries)));
  }
  Value dict() const { return kGetDict(*this); }
};

struct BaseFunc : Expr {
  TVMX_VIEW(BaseFunc, Expr, "ir.BaseFunc")
  TVMX_FIELD(std::optional<DictAttrs>, attrs)
  static inline const Global kWithAttr{"ir.BaseFuncWithAttr"};
  static inline const Global kWithoutAttr{"ir.BaseFuncWithoutAttr"};

  // The attribute's value, or null.
  Value Attr(const char* key) const;
  // Whether the attribute is there, and is neither false nor zero.
  bool HasAttr(const char* key) const;
  BaseFunc WithAttr(const char* key, const Value& value) const {
    return BaseFunc(kWithAttr(*this, key, value));
  }
  BaseFunc WithoutAttr(const char* key) const { return BaseFunc(kWithoutAttr(*this, key)); }
};

struct Module : Value {
  TVMX_VIEW(Module, Value, "ir.IRModule")
  static inline const Global kClone{"ir.Module_Clone"};
  static inline const Global kContains{"ir.Module_ContainGlobalVar"};
  static inline const Global kGlobalVars{"ir.Module_GetGlobalVars"};
  static inline const Global kLookup{"ir.Module_Lookup"};
  static inline const Global kRemove{"ir.Module_Remove"};
  static inline const Global kUpdate{"ir.Module_UpdateFunction"};

  // In order of name.
  std::vector<GlobalVar> global_vars() const {
    return kGlobalVars(*this).To<std::vector<GlobalVar>>();
  }
  bool Contains(const std::string& name) const { return kContains(*this, name).To<bool>(); }
  BaseFunc Get(const GlobalVar& name) const { return BaseFunc(kLookup(*this, name)); }

  // Update and Remove change the module itself, so a pass calls them on a clone of its input.
  Module Clone() const { return Module(kClone(*this)); }
  void Update(const GlobalVar& name, const BaseFunc& function) const {
    kUpdate(*this, name, function);
  }
  void Remove(const GlobalVar& name) const { kRemove(*this, name); }
  // Removes those of `names` that are private and that no function refers to.
  void RemoveIfUnused(NodeSet names) const;
};

// Adds functions to a module, and each distinct function only once.
class FunctionTable {
 public:
  explicit FunctionTable(Module module) : module_(std::move(module)) {}

  // Returns the name of an equal function that was added before, or else a new name that starts
  // with `name_hint`. A public function gets its name as its symbol.
  GlobalVar Add(const BaseFunc& function, const std::string& name_hint, bool is_public = false);

 private:
  Module module_;
  std::unordered_multimap<int64_t, std::pair<BaseFunc, GlobalVar>> by_hash_;
  std::unordered_map<std::string, int> last_suffix_;
};

struct Pass : Value {
  TVMX_VIEW(Pass, Value, "transform.Pass")
  static inline const Global kInfo{"transform.PassInfo"};
  static inline const Global kMake{"transform.MakeModulePass"};
  static inline const Global kRun{"transform.RunPass"};

  using Transform = std::function<Module(const Module&)>;
  static Pass Make(const std::string& name, Transform transform);
  // TVM's own, at the level of the PassContext.
  static inline const Global kFuseOps{"relax.transform.FuseOps"};
  static Pass FuseOps() { return Pass(kFuseOps(/*fuse_opt_level=*/-1)); }
  Module operator()(const Module& module) const { return Module(kRun(*this, module)); }
};

// Registers the global `tvmx.transform.<name>`, which returns `transform` as a pass. Returns
// true, so that it can initialise a constant.
bool RegisterPass(const std::string& name, const Pass::Transform& transform);

}  // namespace tvmx::ir

#endif  // TVMX_CPP_IR_MODULE_H_
