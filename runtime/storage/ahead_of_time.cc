#include "runtime/storage/ahead_of_time.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bridge/python/frame_hook.h"
#include "runtime/cached_call.h"
#include "runtime/compile_lock.h"
#include "runtime/convert_frame.h"
#include "runtime/errors.h"

namespace dynamo::runtime::storage {
namespace {

using bridge::Ref;

class BoundValues {
 public:
  BoundValues(PyObject* function, PyObject* args, PyObject* kwargs) {
    std::optional<std::vector<Ref>> bound = BindCall(function, args, kwargs);
    if (!bound) throw PythonError();
    owned_ = *std::move(bound);
    std::ranges::transform(owned_, std::back_inserter(borrowed_), &Ref::get);
  }

  std::span<PyObject* const> get() const { return borrowed_; }

 private:
  std::vector<Ref> owned_;
  std::vector<PyObject*> borrowed_;
};

bool Returns(const CacheEntry& entry) { return !entry.eager && entry.break_site == nullptr; }

}  // namespace

LoadedEntry CompileCall(const CompileOptions& options, PyObject* function, PyObject* args, PyObject* kwargs) {
  const BoundValues values(function, args, kwargs);
  const CompileLock lock;
  const bridge::FrameHookScope no_hook(nullptr);
  LoadedEntry loaded{.code = Ref::Borrow(PyFunction_GET_CODE(function))};
  loaded.state = &StateOf(loaded.code);
  loaded.site = &loaded.state->start();
  loaded.entry = ConvertFrame({*loaded.state, *loaded.site, function, values.get()}, options);
  if (PyErr_Occurred() != nullptr) throw PythonError();
  if (loaded.entry != nullptr) RemoveEntry(*loaded.site, *loaded.entry);
  if (loaded.entry != nullptr && Returns(*loaded.entry)) return loaded;
  const std::string message = absl::StrCat(
      DescribeCode(*loaded.state->code()), " cannot be compiled ahead of time: with these arguments it raises an ",
      "exception, or it has state to set up on its first call. Call it once without compiling to see which.");
  PyErr_SetString(Errors().unsupported, message.c_str());
  throw PythonError();
}

Ref RunCall(const LoadedEntry& loaded, PyObject* function, PyObject* args, PyObject* kwargs) {
  if (PyFunction_GET_CODE(function) != loaded.code.get())
    Refuse("The function's code has changed since it was compiled.");
  if (!Returns(*loaded.entry) || loaded.site->point) Refuse("malformed data: the entry is not of a whole function");
  const BoundValues values(function, args, kwargs);
  return Checked(RunReturningEntry(*loaded.entry, function, values.get()));
}

}  // namespace dynamo::runtime::storage
