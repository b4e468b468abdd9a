// Functionalisation: the contents of every storage, as values of a graph, at one point of a program.

#pragma once

#include <vector>

#include "graph/aten/expr.h"
#include "graph/aten/program.h"
#include "graph/builder.h"

namespace dynamo::graph::aten {

// Tensors are known by their layouts alone, not by the chain of views that made them. So a write reaches every tensor
// of the storage, and any `as_strided` works. Methods throw Refused. The program and the builder must outlive this.
class Memory {
 public:
  // Declares the program's inputs in `builder`.
  Memory(const Program& program, Builder& builder);

  // Gives a fresh tensor its first contents.
  void Define(const Tensor& tensor, Expr value);
  Expr Read(const Tensor& tensor);
  // `value` has the tensor's dtype and sizes.
  void Write(const Tensor& tensor, Expr value);

  // A dense layout at offset 0 that spans the storage: its base's, or else a flat one.
  Layout Whole(StorageId storage) const;
  // Whether `tensor` holds each element of its storage exactly once.
  bool Fills(const Tensor& tensor) const;
  // Emits a write-back for each region of an input that was written.
  void WriteBackInputs();

 private:
  struct Patch {
    Layout region;
    ValueId value;
  };

  // The storage holds `value`, laid out as `frame`, overwritten by `patches` in order. Patches wait until a read
  // straddles one, so that updating a row of an input costs only that row.
  struct Contents {
    Layout frame;
    ValueId value;
    std::vector<Patch> patches;
    std::vector<Layout> written;  // Of an input.
  };

  void ApplyPatches(Contents& contents);

  const Program& program_;
  Builder& builder_;
  std::vector<Contents> storages_;
};

}  // namespace dynamo::graph::aten
