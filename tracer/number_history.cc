#include "tracer/number_history.h"

#include "guards/check.h"

namespace dynamo::tracer {

void NumberHistory::Record(const std::string& name, PyObject* number) {
  Seen& seen = seen_[name];
  if (!seen.first || Py_TYPE(seen.first.get()) != Py_TYPE(number)) seen.first = bridge::Ref::Borrow(number);
}

bool NumberHistory::IsVarying(const std::string& name, PyObject* number) {
  const auto found = seen_.find(name);
  if (found == seen_.end()) return false;
  Seen& seen = found->second;
  seen.varying |= Py_TYPE(seen.first.get()) == Py_TYPE(number) && !guards::SameConstant(seen.first.get(), number);
  return seen.varying;
}

}  // namespace dynamo::tracer
