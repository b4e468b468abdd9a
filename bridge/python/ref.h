// Ownership of Python objects. Throughout the project a `Ref` owns a reference and a raw `PyObject*` borrows one.
//
// Everything here needs the GIL, the destructor included. A function that returns a null `Ref` has left a Python
// exception set, unless it says otherwise.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "bridge/python/c_api.h"

namespace dynamo::bridge {

class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  // Takes over a new reference, which may be null.
  static Ref Steal(PyObject* object) { return Ref(object); }
  // Adds a reference to a borrowed object, which may be null.
  static Ref Borrow(PyObject* object) { return Ref(Py_XNewRef(object)); }

  PyObject* get() const { return object_; }
  [[nodiscard]] PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  explicit Ref(PyObject* object) : object_(object) {}

  PyObject* object_ = nullptr;
};

// These pass a null argument on as a null result, so a chain of them needs one check at its end.
Ref GetAttr(PyObject* object, const char* name);
Ref Call(PyObject* callable, std::initializer_list<PyObject*> args = {});
Ref CallMethod(PyObject* object, const char* name, std::initializer_list<PyObject*> args = {});
Ref NewTuple(std::span<PyObject* const> items);
Ref NewTuple(std::span<const Ref> items);
inline Ref NewTuple(std::initializer_list<PyObject*> items) { return NewTuple(std::span(items.begin(), items.end())); }

// Imports `module` and follows the dotted `path` of attributes, which may be empty.
Ref Import(const char* module, std::string_view path = {});

Ref NewString(std::string_view text);
Ref NewInt(long long value);

// An interned string that is never freed. Keep it in a function-local static.
PyObject* Intern(const char* text);

// `str(object)` and `repr(object)` for messages. They never fail and leave a pending exception as it is.
std::string Str(PyObject* object);
std::string Repr(PyObject* object);

// Clears the pending exception and returns it, or null if there is none.
Ref TakeException();
// Clears the pending exception, if any. A signal's handler may run inside any call, so a KeyboardInterrupt is not lost:
// it is raised again when Python code next runs.
void DropException();
// Does the same, and returns the exception as "TypeError: message".
std::string TakeExceptionText();

inline PyObject* AsObject(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }
inline PyTypeObject* AsType(PyObject* type) { return reinterpret_cast<PyTypeObject*>(type); }

}  // namespace dynamo::bridge
