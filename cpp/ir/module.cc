#include "cpp/ir/module.h"

#include <string>
#include <utility>
#include <vector>

#include "cpp/ir/traverse.h"

namespace tvmx::ir {

Value BaseFunc::Attr(const char* key) const {
  const auto all = attrs();
  return all ? all->dict().Lookup(key) : Value();
}

bool BaseFunc::HasAttr(const char* key) const {
  const Value value = Attr(key);
  if (const auto number = value.As<IntImm>()) return number->value() != 0;
  return !value.is_null() && value != Value(false) && value != Value(0);
}

void Module::RemoveIfUnused(NodeSet names) const {
  for (const GlobalVar& name : global_vars()) {
    for (const GlobalVar& callee : Collect<GlobalVar>(Get(name))) names.erase(callee);
  }
  for (const Value& name : names) {
    if (!Get(GlobalVar(name)).HasAttr(attr::kGlobalSymbol)) Remove(GlobalVar(name));
  }
}

GlobalVar FunctionTable::Add(const BaseFunc& function, const std::string& name_hint,
                             bool is_public) {
  const int64_t hash = StructuralHash(function);
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    if (StructuralEqual(entry->second.first, function)) return entry->second.second;
  }
  std::string text = name_hint;
  while (module_.Contains(text)) text = name_hint + std::to_string(++last_suffix_[name_hint]);
  GlobalVar name = GlobalVar::Make(text, function.ty());
  module_.Update(name, is_public ? function.WithAttr(attr::kGlobalSymbol, text) : function);
  by_hash_.emplace(hash, std::pair(function, name));
  return name;
}

Pass Pass::Make(const std::string& name, Transform transform) {
  const Value run = Function([transform = std::move(transform)](const std::vector<Value>& args) {
    return transform(Module(args.at(0)));
  });
  const std::vector<Value> required;
  return Pass(kMake(run, kInfo(/*opt_level=*/0, name, required, /*traceable=*/false)));
}

bool RegisterPass(const std::string& name, const Pass::Transform& transform) {
  return RegisterGlobal(("tvmx.transform." + name).c_str(), [=](const std::vector<Value>&) {
    return Pass::Make("tvmx." + name, transform);
  });
}

}  // namespace tvmx::ir
