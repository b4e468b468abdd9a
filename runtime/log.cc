#include "runtime/log.h"

#include "absl/strings/str_cat.h"
#include "bridge/python/ref.h"

namespace dynamo::runtime {

void Log(const char* topic, Level level, absl::FunctionRef<std::string()> message) {
  using bridge::Ref;
  const Ref name = bridge::NewString(absl::StrCat("cdynamo.", topic));
  const Ref logger = bridge::Call(bridge::Import("logging", "getLogger").get(), {name.get()});
  const Ref number = bridge::NewInt(static_cast<int>(level));
  if (bridge::CallMethod(logger.get(), "isEnabledFor", {number.get()}).get() == Py_True) {
    bridge::CallMethod(logger.get(), "log", {number.get(), bridge::NewString(message()).get()});
  }
  if (PyErr_ExceptionMatches(PyExc_Exception) != 0) PyErr_WriteUnraisable(logger.get());
  bridge::DropException();
}

}  // namespace dynamo::runtime
