#pragma once

#include <Python.h>

#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "bridge/python/ref.h"

namespace dynamo::tracer {

// The ints and floats that earlier compilations of a frame were specialised on, by the name of their source. One that
// has since changed, such as a step counter, is *varying*: later compilations take it as an input. Needs the GIL.
class NumberHistory {
 public:
  void Record(const std::string& name, PyObject* number);
  bool IsVarying(const std::string& name, PyObject* number);
  bool empty() const { return seen_.empty(); }

  // For each size of a tensor and then each stride, the values that compilations have seen, this one's included. A
  // value that repeats the last is left out.
  using Geometry = std::vector<absl::InlinedVector<int64_t, 2>>;
  const Geometry& RecordGeometry(const std::string& name, absl::Span<const int64_t> sizes,
                                 absl::Span<const int64_t> strides);

  // The frame leaves a tensor with this size in an object that it was given, as a decoder fills its cache. If an input
  // had the size too, it is most likely the length of this sequence, which later compilations should not rely on.
  void RecordCarried(int64_t size);
  bool IsCarried(int64_t size) const { return carried_.contains(size); }

 private:
  struct Seen {
    bridge::Ref first;
    bool varying = false;
  };
  std::unordered_map<std::string, Seen> seen_;
  std::unordered_map<std::string, Geometry> geometries_;
  std::unordered_set<int64_t> carried_;
};

}  // namespace dynamo::tracer
