#include "tracer/number_history.h"

#include "absl/strings/str_cat.h"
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

const NumberHistory::Geometry& NumberHistory::RecordGeometry(const std::string& name, absl::Span<const int64_t> sizes,
                                                             absl::Span<const int64_t> strides) {
  Geometry& geometry = geometries_[absl::StrCat(name, "/", sizes.size())];
  geometry.resize(2 * sizes.size());
  for (size_t i = 0; i < geometry.size(); ++i) {
    const int64_t value = i < sizes.size() ? sizes[i] : strides[i - sizes.size()];
    if (geometry[i].empty() || geometry[i].back() != value) geometry[i].push_back(value);
  }
  return geometry;
}

void NumberHistory::RecordCarried(int64_t size) {
  if (IsCarried(size)) return;
  for (const auto& [name, geometry] : geometries_) {
    for (size_t dim = 0; dim < geometry.size() / 2; ++dim) {
      if (geometry[dim].back() == size) carried_.insert(size);
    }
  }
}

}  // namespace dynamo::tracer
