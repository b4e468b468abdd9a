// Guesses the arguments of one call from the types and names in its schema. The row's rule then judges the guess, so a
// prior may be wrong as long as it is right now and then, and a parameter with an unknown name needs none.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "oracle/ops/catalog.h"
#include "oracle/ops/draft.h"
#include "oracle/random.h"

namespace dynamo::oracle::ops {

class CallDraw {
 public:
  struct Options {
    bool chained = false;       // The first tensor is one that the draft has already.
    bool extremes = false;      // Numbers may be huge or not finite.
    bool other_dtypes = false;  // Dtypes may be ones that have no generated code.
  };

  // New inputs are added to `draft`.
  CallDraw(const Catalog& catalog, const Schema& schema, Draft& draft, Random& random, Options options)
      : catalog_(catalog), schema_(schema), draft_(draft), random_(random), options_(options) {}

  // A step without results.
  Step Draw() &&;

 private:
  graph::aten::Argument DrawArgument(const Parameter& parameter);

  // In call_draw.cc.
  graph::DType DrawDType();
  graph::Scalar DrawNumber();
  double DrawFloat(std::string_view name);
  std::int64_t DrawInt(std::string_view name);
  Ints DrawInts(const Parameter& parameter);
  Ints DrawDims();
  Ints DrawResultSizes();
  Ints DrawPartition();
  std::int64_t DrawEntry(std::string_view name, int from_end);
  std::string DrawText(std::string_view name);

  // In call_draw_tensors.cc.
  Variable DrawTensor(std::string_view name);
  Variable DrawFirstTensor(std::string_view name);
  Variable DrawOut();
  Variable DrawIndex(const Ints& sizes, std::int64_t bound);
  graph::aten::TensorList DrawPieces();
  graph::aten::TensorList DrawIndices();
  Ints SizesFor(std::string_view name);
  Ints RelatedSizes();
  Ints FactorSizes();
  Ints FilterSizes();
  Ints IndexSizes();
  // A size that keeps a product with `work` steps per unit affordable.
  std::int64_t SizeForWork(std::int64_t work);
  Variable Noted(Variable variable);

  // The sizes of the first tensor, or none.
  Ints self() const { return tensors_.empty() ? Ints{} : tensors_.front().sizes; }
  int rank() const { return static_cast<int>(self().size()); }
  // A size of the first tensor, or 1 if it has no such dimension.
  std::int64_t SelfSize(int dim) const { return dim >= 0 && dim < rank() ? self()[dim] : 1; }
  // The dimension that the call works along. It is chosen by whichever parameter first needs it.
  int Dim();

  const Catalog& catalog_;
  const Schema& schema_;
  Draft& draft_;
  Random& random_;
  Options options_;
  Step step_;
  std::vector<Type> tensors_;  // Those drawn so far.
  Ints last_list_;
  std::optional<int> dim_;
};

}  // namespace dynamo::oracle::ops
