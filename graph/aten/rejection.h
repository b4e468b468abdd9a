// How rules and bodies give up. Infer() and Lower() catch these exceptions, so none leaves the library.

#pragma once

#include <stdexcept>

namespace dynamo::graph::aten {

// Eager raises for this call, or warns, or does something that metadata cannot predict.
class Invalid : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The row does not handle this call, which stays an ATen call.
class Declined : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// No graph can stand for the program.
class Refused : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// States a condition that eager insists on.
inline void Require(bool condition, const char* otherwise) {
  if (!condition) throw Invalid(otherwise);
}

// States a condition that the row relies on.
inline void Cover(bool condition, const char* otherwise) {
  if (!condition) throw Declined(otherwise);
}

}  // namespace dynamo::graph::aten
