#include "cpp/ir/value.h"

#include <tvm/ffi/any.h>
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/reflection/accessor.h>

#include <string>
#include <utility>
#include <vector>

#include "cpp/ir/names.h"

namespace tvmx::ir {

namespace ffi = tvm::ffi;
using FfiArray = ffi::Array<ffi::Any>;
using FfiMap = ffi::Map<ffi::Any, ffi::Any>;

// Converts between Value and tvm-ffi's types.
struct Ffi {
  static ffi::AnyView View(const Value& value) {
    return ffi::AnyView::CopyFromTVMFFIAny(value.raw_);
  }
  static TVMFFIAny Release(ffi::Any any) {
    return ffi::details::AnyUnsafe::MoveAnyToTVMFFIAny(std::move(any));
  }
  static Value Own(ffi::Any any) {
    Value value;
    value.raw_ = Release(std::move(any));
    return value;
  }
  static const ffi::Object* Object(const Value& value) {
    return View(value).cast<const ffi::Object*>();
  }
};

void ThrowTypeError(const std::string& message) { throw ffi::Error("TypeError", message, ""); }
void ThrowValueError(const std::string& message) { throw ffi::Error("ValueError", message, ""); }

bool Throws(const char* kind, const std::function<void()>& action) {
  try {
    action();
  } catch (const ffi::Error& error) {
    if (error.kind() != kind) throw;
    return true;
  }
  return false;
}

Value::Value(bool value) : raw_(Ffi::Release(value)) {}
Value::Value(int64_t value) : raw_(Ffi::Release(value)) {}
Value::Value(DLDataType value) : raw_(Ffi::Release(value)) {}
Value::Value(const std::string& text) : raw_(Ffi::Release(text)) {}

Value::Value(const std::vector<Value>& items) {
  FfiArray array;
  array.reserve(static_cast<int64_t>(items.size()));
  for (const Value& item : items) array.push_back(Ffi::View(item));
  raw_ = Ffi::Release(std::move(array));
}

Value Value::Map(const Entries& entries) {
  FfiMap map;
  for (const auto& [key, value] : entries) map.Set(Ffi::View(key), Ffi::View(value));
  return Ffi::Own(std::move(map));
}

Value Value::Function(Callback callback) {
  return Ffi::Own(ffi::Function::FromPacked(
      [callback = std::move(callback)](const ffi::AnyView* packed, int count, ffi::Any* result) {
        std::vector<Value> args;
        args.reserve(count);
        for (int i = 0; i < count; ++i) args.push_back(Ffi::Own(packed[i]));
        *result = Ffi::View(callback(args));
      }));
}

Value Value::Borrow(TVMFFIObjectHandle object) {
  Value value;
  value.raw_.v_obj = static_cast<TVMFFIObject*>(object);
  value.raw_.type_index = value.raw_.v_obj->type_index;
  TVMFFIObjectIncRef(object);
  return value;
}

Value::Value(const Value& other) : raw_(other.raw_) {
  if (is_object()) TVMFFIObjectIncRef(raw_.v_obj);
}

Value::~Value() {
  if (is_object()) TVMFFIObjectDecRef(raw_.v_obj);
}

std::string Value::type_key() const { return Ffi::View(*this).GetTypeKey(); }

namespace {
const Global kRepr{"ffi.ReprPrint"};
}  // namespace

std::string Value::Repr() const { return kRepr(*this).To<std::string>(); }

Value Value::Lookup(const Value& key) const {
  return Ffi::Own(Ffi::View(*this).cast<FfiMap>().Get(Ffi::View(key)).value_or(nullptr));
}

Value Value::Invoke(const std::vector<Value>& args) const {
  std::vector<ffi::AnyView> packed;
  packed.reserve(args.size());
  for (const Value& arg : args) packed.push_back(Ffi::View(arg));
  ffi::Any result;
  const auto function = Ffi::View(*this).cast<ffi::Function>();
  function.CallPacked(packed.data(), static_cast<int>(packed.size()), &result);
  return Ffi::Own(std::move(result));
}

bool Value::Convert(std::type_identity<bool>) const { return Ffi::View(*this).cast<bool>(); }

int64_t Value::Convert(std::type_identity<int64_t>) const {
  return Ffi::View(*this).cast<int64_t>();
}

DLDataType Value::Convert(std::type_identity<DLDataType>) const {
  return Ffi::View(*this).cast<DLDataType>();
}

std::string Value::Convert(std::type_identity<std::string>) const {
  return Ffi::View(*this).cast<std::string>();
}

Value::Entries Value::Convert(std::type_identity<Entries>) const {
  Entries entries;
  for (const auto& [key, value] : Ffi::View(*this).cast<FfiMap>()) {
    entries.emplace_back(Ffi::Own(key), Ffi::Own(value));
  }
  return entries;
}

std::vector<Value> Value::Convert(std::type_identity<std::vector<Value>>) const {
  const auto array = Ffi::View(*this).cast<FfiArray>();
  std::vector<Value> items;
  items.reserve(array.size());
  for (const ffi::Any& item : array) items.push_back(Ffi::Own(item));
  return items;
}

namespace reflect {

Value GetField(const Value& object, const TVMFFIFieldInfo& field) {
  return Ffi::Own(ffi::reflection::FieldGetter(&field)(Ffi::Object(object)));
}

void SetField(const Value& object, const TVMFFIFieldInfo& field, const Value& value) {
  const ffi::reflection::FieldSetter setter(&field);
  setter(Ffi::Object(object), Ffi::View(value));
}

Value ShallowCopy(const Value& object) {
  static const ffi::reflection::TypeAttrColumn kCopiers(ffi::reflection::type_attr::kShallowCopy);
  const Value copier = Ffi::Own(kCopiers[object.type_index()]);
  if (copier.is_null()) ThrowTypeError("cannot copy a " + object.type_key());
  return copier.Invoke({object});
}

Value GetGlobal(const char* name) {
  const auto function = ffi::Function::GetGlobal(name);
  return function ? Ffi::Own(*function) : Value();
}

}  // namespace reflect

bool RegisterGlobal(const char* name, Value::Callback callback) {
  const Value function = Value::Function(std::move(callback));
  ffi::Function::SetGlobal(name, Ffi::View(function).cast<ffi::Function>());
  return true;
}

}  // namespace tvmx::ir
