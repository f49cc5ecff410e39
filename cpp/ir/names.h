// The names by which we reach TVM: type keys, fields and global functions.
//
// Each is looked up on first use, since TVM may load after our static initialisers have run. Each
// also joins one list, so that a test can show what a new TVM release renamed.
#ifndef TVMX_CPP_IR_NAMES_H_
#define TVMX_CPP_IR_NAMES_H_

#include <initializer_list>
#include <mutex>
#include <string>
#include <vector>

#include "cpp/ir/value.h"

namespace tvmx::ir {

class Name {
 public:
  Name(const Name&) = delete;
  Name& operator=(const Name&) = delete;

  // Every name that the program declares.
  static const std::vector<const Name*>& All();
  // Throws a ValueError if the loaded TVM lacks this name.
  void Resolve() const;

 protected:
  Name();
  ~Name();

 private:
  // Returns what is missing, or an empty string.
  virtual std::string LookUp() const = 0;

  mutable std::once_flag once_;
  mutable std::string missing_;
};

// A node type, or several that have the same fields but no common base.
class TypeKey final : public Name {
 public:
  TypeKey(std::initializer_list<const char*> keys);

  // Which of the keys `value` is an instance of, or -1.
  int Find(const Value& value) const;
  // Like Find, but throws a TypeError in place of -1.
  int Require(const Value& value) const;
  const Value& Checked(const Value& value) const {
    Require(value);
    return value;  // NOLINT(bugprone-return-const-ref-from-parameter)
  }

 private:
  friend class Field;
  std::string LookUp() const override;

  std::vector<const char*> keys_;
  mutable std::vector<const TVMFFITypeInfo*> types_;
};

class Field final : public Name {
 public:
  Field(const TypeKey& owner, const char* name);

  Value Get(const Value& object) const;
  // A copy of `object` with this field replaced.
  Value With(const Value& object, const Value& value) const;

 private:
  std::string LookUp() const override;
  const TVMFFIFieldInfo& InfoFor(const Value& object) const;

  const TypeKey& owner_;
  const char* name_;
  mutable std::vector<const TVMFFIFieldInfo*> fields_;
};

// A global function. These have no default arguments.
class Global final : public Name {
 public:
  explicit Global(const char* name);

  template <typename... Args>
  Value operator()(const Args&... args) const {
    Resolve();
    return function_->Invoke({Value(args)...});
  }

 private:
  std::string LookUp() const override;

  const char* name_;
  // Never freed: by the time statics are destroyed, the function's library may be gone.
  mutable const Value* function_ = nullptr;
};

// All fields of a type, its bases' first.
std::vector<const TVMFFIFieldInfo*> FieldsOf(int32_t type_index);

}  // namespace tvmx::ir

// Opens a view: a Value that is known to be of the given type keys. Constructing one from any
// other value throws a TypeError.
#define TVMX_VIEW(View, Base, ...)                \
  using Self = View;                              \
  static inline const TypeKey kType{__VA_ARGS__}; \
  explicit View(const Value& value) : Base(kType.Checked(value)) {}

// Declares `name()`, which reads a field, and `with_name(value)`, which returns a changed copy.
#define TVMX_FIELD(Type, name)                                     \
  static inline const Field name##_field{kType, #name};            \
  Type name() const { return name##_field.Get(*this).To<Type>(); } \
  Self with_##name(const Type& value) const { return Self(name##_field.With(*this, value)); }

#endif  // TVMX_CPP_IR_NAMES_H_
