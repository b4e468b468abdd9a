// How the tracer passes values and failures around.
//
// A traced value is a Python object of one of two sorts:
//   - A *raw* object stands for itself. It is immutable (a number, a string, a dtype), or the trace made it and owns it
//     (a list, a dict, an iterator), in which case it holds traced values. CPython's own C code works on these.
//   - An `Object` (object.h) stands for anything else: all that existed before the trace and can change, tensors,
//     functions, classes and their instances. C code that touches one calls back into the tracer through its slots.
// So nothing outside the trace is ever reached, except through an Object's source, which adds the guard.
//
// A function fails as CPython's do, with an exception pending. That is either one that the traced program raises, which
// its handlers may catch, or the one of Tracer::Break(), which ends the trace.
#pragma once

#include <Python.h>

#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "bridge/python/c_function.h"
#include "bridge/python/ref.h"

namespace dynamo::tracer {

using bridge::CFunction;
using bridge::Ref;

// A borrowed traced value.
class Value {
 public:
  Value(PyObject* object) : object_(object) {}    // NOLINT(google-explicit-constructor)
  Value(const Ref& ref) : object_(ref.get()) {}   // NOLINT(google-explicit-constructor)
  operator PyObject*() const { return object_; }  // NOLINT(google-explicit-constructor)

 private:
  PyObject* object_;
};

inline Ref Own(Value value) { return Ref::Borrow(value); }
inline Ref Bool(bool value) { return Ref::Borrow(value ? Py_True : Py_False); }
inline Ref None() { return Ref::Borrow(Py_None); }

// The items of a raw tuple or list.
inline std::span<PyObject* const> ItemsOf(Value sequence) {
  PyObject* object = sequence;
  return {PySequence_Fast_ITEMS(object), static_cast<size_t>(Py_SIZE(object))};
}

// Converts to the failed state of any result.
struct Failure {
  operator Ref() const { return {}; }  // NOLINT(google-explicit-constructor)
  template <typename T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return nullptr;
  }
};

// A result for which null is not the failure. In a Maybe<Ref>, null means "there is none".
template <typename T>
class [[nodiscard]] Maybe {
 public:
  Maybe(T value) : value_(std::move(value)) {}  // NOLINT(google-explicit-constructor)
  Maybe(Failure /*unused*/) {}                  // NOLINT(google-explicit-constructor)
  bool ok() const { return value_.has_value(); }
  T take() { return *std::move(value_); }  // NOLINT(bugprone-unchecked-optional-access)

 private:
  std::optional<T> value_;
};

using Done = Maybe<std::monostate>;
inline constexpr std::monostate kDone;

// The result of a C API function that returns a negative number on failure.
inline Done Check(int status) { return status < 0 ? Done(Failure{}) : Done(kDone); }

namespace internal {
inline bool Succeeded(const Ref& result) { return static_cast<bool>(result); }
inline bool Succeeded(const void* result) { return result != nullptr; }
template <typename T>
bool Succeeded(const Maybe<T>& result) {
  return result.ok();
}
inline Ref Take(Ref& result) { return std::move(result); }
template <typename T>
T* Take(T* result) {
  return result;
}
template <typename T>
T Take(Maybe<T>& result) {
  return result.take();
}
}  // namespace internal

// Yields the value of a Ref, a pointer or a Maybe, or returns the failure from the enclosing function.
#define CD_TRY(...)                                                                            \
  ({                                                                                           \
    auto cd_result = (__VA_ARGS__);                                                            \
    if (!::dynamo::tracer::internal::Succeeded(cd_result)) return ::dynamo::tracer::Failure{}; \
    ::dynamo::tracer::internal::Take(cd_result);                                               \
  })

// The interned string for a literal.
#define CD_NAME(text)                                             \
  ([] {                                                           \
    static PyObject* const name = ::dynamo::bridge::Intern(text); \
    return name;                                                  \
  }())

// The arguments of a call.
struct Args {
  struct Keyword {
    Ref name;  // A raw string.
    Ref value;
  };

  Args() = default;
  Args(std::initializer_list<Value> values) {
    positional.reserve(values.size() + 1);
    for (const Value value : values) positional.push_back(Own(value));
  }

  size_t size() const { return positional.size(); }
  Value operator[](size_t index) const { return positional[index]; }
  // Whether there are `least` to `most` positional arguments and no keywords.
  bool Are(size_t least, size_t most) const { return keywords.empty() && size() >= least && size() <= most; }
  bool Are(size_t count) const { return Are(count, count); }

  void Prepend(Value value) { positional.insert(positional.begin(), Own(value)); }
  Ref PopFront() {
    Ref first = std::move(positional.front());
    positional.erase(positional.begin());
    return first;
  }

  std::vector<Ref> positional;
  std::vector<Keyword> keywords;
};

}  // namespace dynamo::tracer
