#include "runtime/storage/datum.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "runtime/errors.h"

namespace dynamo::runtime::storage {

using bridge::Ref;

void Refuse(std::string_view message) {
  PyErr_SetString(Errors().package, std::string(message).c_str());
  throw PythonError();
}

Ref Checked(Ref result) {
  if (!result) throw PythonError();
  return result;
}

Datum::Datum(const char* name) : object_(Checked(Ref::Steal(PyUnicode_InternFromString(name)))) {}

Datum::Datum(const std::string& text)
    : object_(Checked(Ref::Steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")))) {}

Datum Datum::Dict(std::initializer_list<std::pair<const char*, Datum>> fields) {
  Datum dict = Checked(Ref::Steal(PyDict_New()));
  for (const auto& [key, value] : fields) dict.Set(key, value);
  return dict;
}

void Datum::Set(PyObject* key, const Datum& value) {
  if (value && PyDict_SetItem(object_.get(), key, value.object_.get()) < 0) throw PythonError();
}

void Datum::Append(const Datum& item) {
  if (PyList_Append(object_.get(), item ? item.object_.get() : Py_None) < 0) throw PythonError();
}

void Datum::Require(bool fits, std::string_view expected) const {
  if (fits) return;
  Refuse(absl::StrCat("malformed data: expected ", expected, ", found ",
                      object_ ? Py_TYPE(object_.get())->tp_name : "nothing"));
}

Datum Datum::operator[](const char* key) const {
  Datum field = Find(key);
  if (!field) Refuse(absl::StrCat("malformed data: the field `", key, "` is missing"));
  return field;
}

Datum Datum::Find(const char* key) const { return Find(Datum(key).object_.get()); }

Datum Datum::Find(PyObject* key) const {
  Require(object_ && PyDict_Check(object_.get()), "a dict");
  return Ref::Borrow(PyDict_GetItem(object_.get(), key));
}

bool Datum::Bool() const {
  Require(!object_ || PyBool_Check(object_.get()), "a bool");
  return object_.get() == Py_True;
}

int64_t Datum::Int() const {
  Require(object_ && PyLong_CheckExact(object_.get()), "an int");
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(object_.get(), &overflow);
  Require(overflow == 0, "a smaller number");
  return number;
}

int Datum::Index(size_t count) const {
  const int64_t index = Int();
  if (index < 0 || std::cmp_greater_equal(index, count)) {
    Refuse(absl::StrCat("malformed data: the index ", index, " is not below ", count));
  }
  return static_cast<int>(index);
}

std::string Datum::Text() const {
  Require(object_ && PyUnicode_Check(object_.get()), "a string");
  return bridge::Str(object_.get());
}

std::vector<Datum> Datum::Items() const {
  if (!object_) return {};
  Require(PyList_Check(object_.get()) || PyTuple_Check(object_.get()), "a list");
  std::vector<Datum> items;
  for (PyObject* item : std::span(PySequence_Fast_ITEMS(object_.get()), Py_SIZE(object_.get()))) {
    items.emplace_back(Ref::Borrow(item));
  }
  return items;
}

std::vector<Ref> Datum::Objects() const {
  return Map([](const Datum& item) { return item.object(); });
}

size_t Datum::Among(std::span<const char* const> names, std::string_view what) const {
  const std::string name = Text();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) Refuse(absl::StrCat("this release knows no ", what, " `", name, "`"));
  return found - names.begin();
}

}  // namespace dynamo::runtime::storage
