#include "runtime/reports/records.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/log.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using callbacks::CompilationMetrics;

Ref ToPython(int number) { return bridge::NewInt(number); }
Ref ToPython(double number) { return Ref::Steal(PyFloat_FromDouble(number)); }
Ref ToPython(const std::string& text) { return bridge::NewString(text); }
Ref ToPython(const std::vector<std::string>& texts) {
  std::vector<Ref> items;
  std::ranges::transform(texts, std::back_inserter(items), bridge::NewString);
  return bridge::NewTuple(items);
}

template <typename T>
Ref NoneUnless(bool known, const T& value) {
  return known ? ToPython(value) : Ref::Borrow(Py_None);
}

template <typename T>
Ref ToPython(const std::optional<T>& value) {
  return value ? ToPython(*value) : Ref::Borrow(Py_None);
}

struct ReasonsOfCode {
  // Borrowed, and None once it has died. Code objects are told apart by identity, since equal ones are common.
  PyObject* code() const { return bridge::Referent(weak_code.get()); }

  Ref weak_code;
  Ref reasons;
};

std::vector<ReasonsOfCode>& AllReasons() {
  static auto* const all = new std::vector<ReasonsOfCode>;
  return *all;
}

}  // namespace

callbacks::MetricsLog& Metrics() {
  static auto* const log = new callbacks::MetricsLog;
  return *log;
}

Ref MetricsAsDict(const CompilationMetrics& metrics) {
  const bool compiled = metrics.sizes.has_value();
  const bool failed = metrics.failure.has_value();
  const CompilationMetrics::Sizes sizes = metrics.sizes.value_or(CompilationMetrics::Sizes());
  const CompilationMetrics::Failure failure = metrics.failure.value_or(CompilationMetrics::Failure());
  const std::initializer_list<std::pair<const char*, Ref>> fields = {
      {"compile_id", ToPython(ToString(metrics.id))},
      {"compile_region_name", NoneUnless(!metrics.region_name.empty(), metrics.region_name)},
      {"co_name", ToPython(metrics.function)},
      {"co_filename", ToPython(metrics.file)},
      {"co_firstlineno", ToPython(metrics.first_line)},
      {"cache_size", ToPython(metrics.cache_size)},
      {"accumulated_cache_size", ToPython(metrics.accumulated_cache_size)},
      {"guard_count", NoneUnless(compiled, sizes.guards)},
      {"graph_op_count", NoneUnless(compiled, sizes.graph_ops)},
      {"graph_node_count", NoneUnless(compiled, sizes.graph_nodes)},
      {"graph_input_count", NoneUnless(compiled, sizes.graph_inputs)},
      {"recompile_reason", ToPython(metrics.recompile_reason)},
      {"recompile_user_contexts", NoneUnless(!metrics.user_contexts.empty(), metrics.user_contexts)},
      {"restart_reasons", ToPython(metrics.restart_reasons)},
      {"fail_type", NoneUnless(failed, failure.type)},
      {"fail_reason", NoneUnless(failed, failure.reason)},
      {"fail_user_frame_filename", NoneUnless(!failure.user_file.empty(), failure.user_file)},
      {"fail_user_frame_lineno", NoneUnless(!failure.user_file.empty(), failure.user_line)},
      {"has_guarded_code", Ref::Borrow(compiled ? Py_True : Py_False)},
      {"entire_frame_compile_time_s", ToPython(metrics.seconds)},
      {"backend_compile_time_s", ToPython(metrics.backend_seconds)},
  };
  Ref dict = Ref::Steal(PyDict_New());
  for (const auto& [name, value] : fields) {
    if (!dict || !value || PyDict_SetItemString(dict.get(), name, value.get()) < 0) return {};
  }
  return dict;
}

PyObject* Counters() {
  static PyObject* counters = nullptr;
  if (counters != nullptr) return counters;
  const Ref counter = bridge::Import("collections", "Counter");
  Ref made = counter ? bridge::Call(bridge::Import("collections", "defaultdict").get(), {counter.get()}) : Ref();
  if (counters == nullptr) counters = made.release();  // An import may have let another thread in.
  return counters;
}

void Count(std::string_view group, std::string_view name, int amount) {
  const ErrorShield shield;
  const Ref counter = bridge::CallMethod(Counters(), "__getitem__", {bridge::NewString(group).get()});
  const Ref key = bridge::NewString(name);
  const Ref before = bridge::CallMethod(counter.get(), "get", {key.get(), bridge::NewInt(0).get()});
  const Ref after = before ? Ref::Steal(PyNumber_Add(before.get(), bridge::NewInt(amount).get())) : Ref();
  if (after) PyObject_SetItem(counter.get(), key.get(), after.get());
}

PyObject* UserContextHooks() {
  static PyObject* const hooks = PyList_New(0);
  return hooks;
}

Ref RecompileReasons(PyObject* code) {
  std::vector<ReasonsOfCode>& all = AllReasons();
  if (const auto known = std::ranges::find(all, code, &ReasonsOfCode::code); known != all.end()) return known->reasons;
  ReasonsOfCode added{.weak_code = Ref::Steal(PyWeakref_NewRef(code, nullptr)), .reasons = Ref::Steal(PyList_New(0))};
  if (!added.weak_code || !added.reasons) return {};
  std::erase_if(all, [](const ReasonsOfCode& row) { return row.code() == Py_None; });
  all.push_back(added);
  return added.reasons;
}

Ref RecompiledCode() {
  std::vector<Ref> codes;
  for (const ReasonsOfCode& row : AllReasons()) {
    if (row.code() != Py_None && PyList_GET_SIZE(row.reasons.get()) > 0) codes.push_back(Ref::Borrow(row.code()));
  }
  return bridge::NewTuple(codes);
}

void ForgetRecompileReasons() { const std::vector<ReasonsOfCode> forgotten = std::exchange(AllReasons(), {}); }

}  // namespace dynamo::runtime
