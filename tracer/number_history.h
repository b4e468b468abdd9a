#pragma once

#include <Python.h>

#include <string>
#include <unordered_map>

#include "bridge/python/ref.h"

namespace dynamo::tracer {

// The ints and floats that earlier compilations of a frame were specialised on, by the name of their source. One that
// has since changed, such as a step counter, is *varying*: later compilations take it as an input. Needs the GIL.
class NumberHistory {
 public:
  void Record(const std::string& name, PyObject* number);
  bool IsVarying(const std::string& name, PyObject* number);
  bool empty() const { return seen_.empty(); }

 private:
  struct Seen {
    bridge::Ref first;
    bool varying = false;
  };
  std::unordered_map<std::string, Seen> seen_;
};

}  // namespace dynamo::tracer
