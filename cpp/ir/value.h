// Any value that crosses TVM's FFI. The tvm-ffi C++ headers take seconds to compile, so only
// value.cc includes them.
#ifndef TVMX_CPP_IR_VALUE_H_
#define TVMX_CPP_IR_VALUE_H_

#include <tvm/ffi/c_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace tvmx::ir {

// These reach Python as the built-in exception of the same name.
[[noreturn]] void ThrowTypeError(const std::string& message);
[[noreturn]] void ThrowValueError(const std::string& message);
// Runs `action`, and says whether it threw an error of this kind. Other errors pass through.
bool Throws(const char* kind, const std::function<void()>& action);

// An owning handle to null, a scalar, a string or an object. Objects compare by identity.
class Value {
 public:
  using Entries = std::vector<std::pair<Value, Value>>;
  using Callback = std::function<Value(const std::vector<Value>& args)>;

  Value() = default;
  Value(std::nullptr_t) {}
  Value(bool value);
  Value(int value) : Value(int64_t{value}) {}
  Value(int64_t value);
  Value(DLDataType value);
  Value(const char* text) : Value(std::string(text)) {}
  Value(const std::string& text);
  Value(const std::vector<Value>& items);
  template <typename T>
  Value(const std::vector<T>& items) : Value(std::vector<Value>(items.begin(), items.end())) {}
  template <typename T>
  Value(const std::optional<T>& item) : Value(item ? Value(*item) : Value()) {}
  // Other pointers would convert to bool.
  Value(const void*) = delete;

  static Value Map(const Entries& entries);
  static Value Function(Callback callback);
  // Takes a new reference to an object that the caller holds.
  static Value Borrow(TVMFFIObjectHandle object);

  Value(const Value& other);
  Value(Value&& other) noexcept : raw_(std::exchange(other.raw_, {})) {}
  Value& operator=(Value other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Value();

  bool is_null() const { return raw_.type_index == kTVMFFINone; }
  bool is_object() const { return raw_.type_index >= kTVMFFIStaticObjectBegin; }
  int32_t type_index() const { return raw_.type_index; }
  std::string type_key() const;
  // The value as TVM prints it, for messages.
  std::string Repr() const;

  template <typename View>
  bool Is() const {
    return View::kType.Find(*this) >= 0;
  }
  template <typename View>
  std::optional<View> As() const {
    return Is<View>() ? std::optional<View>(View(*this)) : std::nullopt;
  }
  // Converts to a view, a scalar, a string, Entries, or a vector or optional of those. Throws a
  // TypeError if the value is something else.
  template <typename T>
  T To() const {
    return Convert(std::type_identity<T>());
  }

  // A map's value for `key`, or null.
  Value Lookup(const Value& key) const;
  Value Invoke(const std::vector<Value>& args) const;

  friend bool operator==(const Value& a, const Value& b) {
    return a.raw_.type_index == b.raw_.type_index && a.raw_.v_int64 == b.raw_.v_int64;
  }
  struct Hash {
    size_t operator()(const Value& value) const noexcept { return value.raw_.v_uint64; }
  };

 private:
  friend struct Ffi;

  bool Convert(std::type_identity<bool>) const;
  int64_t Convert(std::type_identity<int64_t>) const;
  DLDataType Convert(std::type_identity<DLDataType>) const;
  std::string Convert(std::type_identity<std::string>) const;
  Entries Convert(std::type_identity<Entries>) const;
  std::vector<Value> Convert(std::type_identity<std::vector<Value>>) const;
  template <typename T>
  std::vector<T> Convert(std::type_identity<std::vector<T>>) const {
    std::vector<T> items;
    for (const Value& item : To<std::vector<Value>>()) items.push_back(item.To<T>());
    return items;
  }
  template <typename T>
  std::optional<T> Convert(std::type_identity<std::optional<T>>) const {
    return is_null() ? std::nullopt : std::optional<T>(To<T>());
  }
  template <typename View>
  View Convert(std::type_identity<View>) const {
    return View(*this);
  }

  TVMFFIAny raw_{};
};

// The reflection calls behind the views. Passes use the views.
namespace reflect {
Value GetField(const Value& object, const TVMFFIFieldInfo& field);
// `object` must be a copy that nothing else refers to yet.
void SetField(const Value& object, const TVMFFIFieldInfo& field, const Value& value);
Value ShallowCopy(const Value& object);
// Null if there is no such function.
Value GetGlobal(const char* name);
}  // namespace reflect

// Registers a global function. Returns true, so that it can initialise a constant.
bool RegisterGlobal(const char* name, Value::Callback callback);

}  // namespace tvmx::ir

#endif  // TVMX_CPP_IR_VALUE_H_
