// Plain Python data, as stored files hold it: dicts with string keys, lists, strings, numbers and a few objects.
//
// Everything here needs the GIL, and on failure throws PythonError, which must be caught before control returns to C.
#pragma once

#include <Python.h>

#include <concepts>
#include <cstdint>
#include <exception>
#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "bridge/python/ref.h"

namespace dynamo::runtime::storage {

// A Python exception is set.
struct PythonError : std::exception {};

// Sets a PackageError.
[[noreturn]] void Refuse(std::string_view message);

template <typename T>
T OrRefuse(absl::StatusOr<T> result) {
  if (!result.ok()) Refuse(result.status().message());
  return *std::move(result);
}

// Throws if `result` is null.
bridge::Ref Checked(bridge::Ref result);

class Datum {
 public:
  // The absent datum, which a dict leaves out and a list holds as None.
  Datum() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Datum(bridge::Ref object) : object_(std::move(object)) {}  // Absent if null.
  Datum(const char* name);
  Datum(const std::string& text);
  template <std::integral T>
  Datum(T number)
      : object_(Checked(std::same_as<T, bool> ? bridge::Ref::Steal(PyBool_FromLong(number != 0))
                                              : bridge::NewInt(static_cast<long long>(number)))) {}
  // NOLINTEND(google-explicit-constructor)

  static Datum Dict(std::initializer_list<std::pair<const char*, Datum>> fields);
  template <typename Range, typename Convert>
  static Datum List(const Range& range, Convert convert) {
    Datum list = Checked(bridge::Ref::Steal(PyList_New(0)));
    for (const auto& item : range) list.Append(convert(item));
    return list;
  }
  template <typename Range>
  static Datum List(const Range& range) {
    return List(range, [](const auto& item) { return Datum(item); });
  }
  void Set(const char* key, const Datum& value) { Set(Datum(key).object_.get(), value); }
  void Set(PyObject* key, const Datum& value);

  explicit operator bool() const { return static_cast<bool>(object_); }
  const bridge::Ref& object() const { return object_; }

  // A field of a dict. The first refuses one that is absent.
  Datum operator[](const char* key) const;
  Datum Find(const char* key) const;
  Datum Find(PyObject* key) const;

  // These refuse a datum of another type. An absent one is false, and has no items.
  bool Bool() const;
  int64_t Int() const;
  int Index(size_t count) const;  // From 0 to `count - 1`.
  std::string Text() const;
  std::vector<Datum> Items() const;
  std::vector<bridge::Ref> Objects() const;  // The same items.
  // The position of its text among `names`. One that is not there is refused as an unknown `what`.
  size_t Among(std::span<const char* const> names, std::string_view what) const;

  template <typename Convert>
  auto Map(Convert convert) const {
    std::vector<std::invoke_result_t<Convert, const Datum&>> results;
    for (const Datum& item : Items()) results.push_back(std::invoke(convert, item));
    return results;
  }

 private:
  void Append(const Datum& item);
  void Require(bool fits, std::string_view expected) const;

  bridge::Ref object_;
};

}  // namespace dynamo::runtime::storage
