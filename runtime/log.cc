#include "runtime/log.h"

#include "absl/strings/str_cat.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// Null unless it is enabled for `level`.
Ref EnabledLogger(const char* topic, Level level) {
  const Ref name = bridge::NewString(absl::StrCat("cdynamo.", topic));
  const Ref logger = bridge::Call(bridge::Import("logging", "getLogger").get(), {name.get()});
  const Ref enabled = bridge::CallMethod(logger.get(), "isEnabledFor", {bridge::NewInt(static_cast<int>(level)).get()});
  return enabled.get() == Py_True ? logger : Ref();
}

}  // namespace

void Log(const char* topic, Level level, absl::FunctionRef<std::string()> message) {
  const ErrorShield shield;
  const Ref logger = EnabledLogger(topic, level);
  if (!logger) return;
  const std::string text = message();
  if (PyErr_Occurred() != nullptr) return;
  bridge::CallMethod(logger.get(), "log",
                     {bridge::NewInt(static_cast<int>(level)).get(), bridge::NewString(text).get()});
}

bool IsLogged(const char* topic, Level level) {
  const ErrorShield shield;
  return static_cast<bool>(EnabledLogger(topic, level));
}

ErrorShield::~ErrorShield() {
  if (PyErr_ExceptionMatches(PyExc_Exception) != 0) PyErr_WriteUnraisable(nullptr);
  bridge::DropException();
  PyErr_SetRaisedException(pending_.release());
}

}  // namespace dynamo::runtime
