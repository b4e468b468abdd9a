// What the rows of attention and of its gradient share.
#pragma once

#include "graph/aten/row.h"

namespace dynamo::graph::aten {

// Where one of PyTorch's attention ops has its arguments. The key and the value follow the query.
struct AttentionSignature {
  int query = 0;
  int dropout = 0;
  int causal = 0;
  int scale = 0;
  int mask = -1;

  bool HasMask(const Args& args) const { return mask >= 0 && args.Has(mask); }
  double Scale(const Args& args) const;
  Sizes ScoreSizes(const Args& args) const { return With(args.sizes(query), 3, args.sizes(query + 1)[2]); }
};

}  // namespace dynamo::graph::aten
