#include "cpp/ir/names.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace tvmx::ir {
namespace {

std::vector<const Name*>& Registry() {
  static std::vector<const Name*> names;
  return names;
}

}  // namespace

Name::Name() { Registry().push_back(this); }

Name::~Name() { std::erase(Registry(), this); }

const std::vector<const Name*>& Name::All() { return Registry(); }

void Name::Resolve() const {
  std::call_once(once_, [this] { missing_ = LookUp(); });
  if (!missing_.empty()) ThrowValueError("tvmx needs " + missing_ + ", which this TVM lacks");
}

TypeKey::TypeKey(std::initializer_list<const char*> keys) : keys_(keys) {}

std::string TypeKey::LookUp() const {
  for (const char* key : keys_) {
    const TVMFFIByteArray bytes{key, std::strlen(key)};
    int32_t index = 0;
    if (TVMFFITypeKeyToIndex(&bytes, &index) != 0) return std::string("the type ") + key;
    types_.push_back(TVMFFIGetTypeInfo(index));
  }
  return "";
}

int TypeKey::Find(const Value& value) const {
  Resolve();
  if (!value.is_object()) return -1;
  const TVMFFITypeInfo* actual = TVMFFIGetTypeInfo(value.type_index());
  const auto found = std::find_if(types_.begin(), types_.end(), [&](const TVMFFITypeInfo* type) {
    return actual == type || (actual->type_depth > type->type_depth &&
                              actual->type_ancestors[type->type_depth] == type);
  });
  return found == types_.end() ? -1 : static_cast<int>(found - types_.begin());
}

int TypeKey::Require(const Value& value) const {
  const int index = Find(value);
  if (index >= 0) return index;
  std::string expected;
  for (const char* key : keys_) expected.append(expected.empty() ? "" : " or ").append(key);
  ThrowTypeError("expected " + expected + ", got " + value.type_key());
}

Field::Field(const TypeKey& owner, const char* name) : owner_(owner), name_(name) {}

std::string Field::LookUp() const {
  owner_.Resolve();
  for (const TVMFFITypeInfo* type : owner_.types_) {
    const auto fields = FieldsOf(type->type_index);
    const auto found = std::find_if(fields.begin(), fields.end(), [this](const auto* field) {
      return std::string_view(field->name.data, field->name.size) == name_;
    });
    if (found == fields.end()) {
      return "the field " + std::string(type->type_key.data, type->type_key.size) + "." + name_;
    }
    fields_.push_back(*found);
  }
  return "";
}

const TVMFFIFieldInfo& Field::InfoFor(const Value& object) const {
  Resolve();
  return *fields_[owner_.Require(object)];
}

Value Field::Get(const Value& object) const { return reflect::GetField(object, InfoFor(object)); }

Value Field::With(const Value& object, const Value& value) const {
  const TVMFFIFieldInfo& field = InfoFor(object);
  Value copy = reflect::ShallowCopy(object);
  reflect::SetField(copy, field, value);
  return copy;
}

Global::Global(const char* name) : name_(name) {}

std::string Global::LookUp() const {
  function_ = new Value(reflect::GetGlobal(name_));
  return function_->is_null() ? std::string("the global function ") + name_ : "";
}

std::vector<const TVMFFIFieldInfo*> FieldsOf(int32_t type_index) {
  const TVMFFITypeInfo* type = TVMFFIGetTypeInfo(type_index);
  std::vector<const TVMFFIFieldInfo*> fields;
  for (int depth = 0; depth <= type->type_depth; ++depth) {
    const TVMFFITypeInfo* level = depth < type->type_depth ? type->type_ancestors[depth] : type;
    for (int i = 0; i < level->num_fields; ++i) fields.push_back(&level->fields[i]);
  }
  return fields;
}

}  // namespace tvmx::ir
