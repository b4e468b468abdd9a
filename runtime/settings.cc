#include "runtime/settings.h"

#include <array>
#include <limits>
#include <utility>
#include <variant>

#include "bridge/python/ref.h"

namespace dynamo::runtime {
namespace {

using Field = std::variant<bool*, int*, std::string*>;

auto FieldsOf(Settings& s) {
  return std::to_array<std::pair<std::string_view, Field>>({
      {"recompile_limit", &s.recompile_limit},
      {"accumulated_recompile_limit", &s.accumulated_recompile_limit},
      {"fail_on_recompile_limit_hit", &s.fail_on_recompile_limit_hit},
      {"error_on_recompile", &s.error_on_recompile},
      {"suppress_errors", &s.suppress_errors},
      {"disable", &s.disable},
      {"verbose", &s.verbose},
      {"cprofile", &s.cprofile},
      {"replay_record_enabled", &s.replay_record_enabled},
      {"debug_function", &s.debug_function},
      {"specialize_int", &s.tracing.specialize_int},
      {"specialize_float", &s.tracing.specialize_float},
      {"allow_unspec_int_on_nn_module", &s.tracing.allow_unspec_int_on_nn_module},
      {"trace_numpy", &s.tracing.trace_numpy},
      {"assume_static_by_default", &s.tracing.assume_static_by_default},
      {"automatic_dynamic_shapes", &s.tracing.automatic_dynamic_shapes},
      {"force_parameter_static_shapes", &s.tracing.force_parameter_static_shapes},
      {"capture_scalar_outputs", &s.tracing.capture_scalar_outputs},
      {"capture_dynamic_output_shape_ops", &s.tracing.capture_dynamic_output_shape_ops},
      {"optimize_ddp", &s.optimize_ddp},
      {"verify_cuda", &s.verify_cuda},
  });
}

bool Assign(bool* field, const char* /*name*/, PyObject* value) {
  const int truth = PyObject_IsTrue(value);
  if (truth >= 0) *field = truth != 0;
  return truth >= 0;
}

bool Assign(int* field, const char* name, PyObject* value) {
  constexpr int kNoLimit = std::numeric_limits<int>::max();
  const double number = PyFloat_AsDouble(value);  // Programs say "no limit" with `sys.maxsize` or an infinity.
  if (PyErr_Occurred() != nullptr || !(number >= 0)) {
    bridge::DropException();
    PyErr_Format(PyNumber_Check(value) != 0 ? PyExc_ValueError : PyExc_TypeError,
                 "config.%s must be a number that is not negative, not %R", name, value);
    return false;
  }
  *field = number < kNoLimit ? static_cast<int>(number) : kNoLimit;
  return true;
}

bool Assign(std::string* field, const char* /*name*/, PyObject* value) {
  *field = value == Py_None ? "" : bridge::Str(value);
  return true;
}

}  // namespace

Settings& CurrentSettings() {
  static auto* const settings = new Settings;
  return *settings;
}

bool SetSetting(Settings& settings, std::string_view name, PyObject* value) {
  const std::string text(name);
  for (const auto& [known, field] : FieldsOf(settings)) {
    if (known == name) return std::visit([&](auto* typed) { return Assign(typed, text.c_str(), value); }, field);
  }
  PyErr_Format(PyExc_AttributeError, "The compiler has no setting %s", text.c_str());
  return false;
}

}  // namespace dynamo::runtime
