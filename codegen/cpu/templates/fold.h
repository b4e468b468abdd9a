#pragma once

#include "absl/functional/function_ref.h"
#include "codegen/kernel/builder.h"

namespace dynamo::codegen::cpu {

// Folds the lanes of each of `vectors` with `combine`, and returns the results in order, as the lanes of as few vectors
// as possible. This takes two shuffles for each vector, where folding them one by one takes one for each halving. The
// number of vectors and their width are powers of two.
kernel::Values FoldEach(kernel::Values vectors, absl::FunctionRef<kernel::Value(kernel::Value, kernel::Value)> combine);

// `count` neighbouring lanes of `vector`, from `first` on.
kernel::Value SliceLanes(kernel::Value vector, int first, int count);

}  // namespace dynamo::codegen::cpu
