#include "graph/aten/memory.h"

#include <algorithm>
#include <cstddef>

#include "graph/aten/layout.h"
#include "graph/aten/rejection.h"
#include "graph/aten/shape.h"

namespace dynamo::graph::aten {
namespace {

// Every read and write searches the regions written so far. This bounds their number, which keeps lowering linear.
constexpr std::size_t kMostRegions = 64;

}  // namespace

Memory::Memory(const Program& program, Builder& builder)
    : program_(program), builder_(builder), storages_(program.num_storages()) {
  for (TensorId id : program.inputs()) {
    const Tensor& input = program.tensor(id);
    Contents& contents = storages_[input.storage.index];
    contents.frame = Whole(input.storage);
    contents.value = builder.Input({input.dtype, contents.frame.sizes}, contents.frame.strides);
  }
}

Layout Memory::Whole(StorageId storage) const {
  const Layout& base = program_.tensor(program_.storage(storage).base).layout;
  return IsDense(base) ? base : InFormat({StorageExtent(base.sizes, base.strides)});
}

bool Memory::Fills(const Tensor& tensor) const {
  const Layout& layout = tensor.layout;
  return layout.offset == 0 && layout.elements() == Whole(tensor.storage).elements() && IsDense(layout);
}

void Memory::Define(const Tensor& tensor, Expr value) {
  Contents& contents = storages_[tensor.storage.index];
  contents.frame = Whole(tensor.storage);
  contents.value = value.id();
  if (contents.frame == tensor.layout) return;
  contents.value = builder_.Constant(Scalar::FromInt(0, tensor.dtype), contents.frame.sizes);
  contents.patches.push_back({tensor.layout, value.id()});
}

void Memory::ApplyPatches(Contents& contents) {
  for (const auto& [region, value] : contents.patches) {
    contents.value = builder_.Scatter(contents.value, value, CoordinatesIn(contents.frame, region));
  }
  contents.patches.clear();
}

Expr Memory::Read(const Tensor& tensor) {
  Contents& contents = storages_[tensor.storage.index];
  const Layout& layout = tensor.layout;
  const auto latest = std::find_if(contents.patches.rbegin(), contents.patches.rend(),
                                   [&](const Patch& patch) { return !Disjoint(patch.region, layout); });
  if (latest != contents.patches.rend()) {
    if (SameElements(latest->region, layout)) return {builder_, latest->value};
    ApplyPatches(contents);
  }
  if (SameElements(contents.frame, layout)) return {builder_, contents.value};
  if (layout.elements() == 0) return {builder_, builder_.Constant(Scalar::FromInt(0, tensor.dtype), layout.sizes)};
  if (layout.offset + StorageExtent(layout.sizes, layout.strides) > contents.frame.elements()) {
    throw Refused("a view reaches outside the tensor that it came from");
  }
  return {builder_, builder_.Reindex(contents.value, layout.sizes, CoordinatesIn(contents.frame, layout))};
}

void Memory::Write(const Tensor& tensor, Expr value) {
  const Layout& layout = tensor.layout;
  if (layout.elements() == 0) return;
  if (MayOverlapItself(layout)) throw Refused("it writes to a tensor that may overlap itself");
  Contents& contents = storages_[tensor.storage.index];
  const auto is_same = [&](const Layout& region) { return SameElements(region, layout); };
  if (Fills(tensor)) {
    contents = {.frame = layout, .value = value.id(), .patches = {}, .written = {layout}};
    return;
  }
  std::erase_if(contents.patches, [&](const Patch& patch) { return is_same(patch.region); });
  contents.patches.push_back({layout, value.id()});
  if (contents.patches.size() > kMostRegions) ApplyPatches(contents);

  const Storage& storage = program_.storage(tensor.storage);
  std::vector<Layout>& written = contents.written;
  if (storage.input < 0 || (!written.empty() && written.front() == contents.frame)) return;
  if (std::ranges::none_of(written, is_same)) written.push_back(layout);
  // The gaps of an input may belong to another tensor, so only a dense one can be written back whole.
  if (written.size() > kMostRegions && IsDense(program_.tensor(storage.base).layout)) written = {contents.frame};
}

void Memory::WriteBackInputs() {
  for (TensorId id : program_.inputs()) {
    const Tensor& input = program_.tensor(id);
    for (const Layout& region : storages_[input.storage.index].written) {
      const Expr value = Read({input.dtype, region, input.storage});
      builder_.WriteBack(program_.storage(input.storage).input, value.id(), region.offset, region.strides);
    }
  }
}

}  // namespace dynamo::graph::aten
