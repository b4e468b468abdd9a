// TensorFacts match exactly the tensors for which PyTorch's own attributes give the same facts.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/testing.h"

namespace dynamo::bridge {
namespace {

int Below(size_t count) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, static_cast<int>(count))); }

constexpr const char* kDefinitions = R"(
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64, torch.int32, torch.bool]
def make(dtype, rank, mode, offset, disguise, *geometry):
    with torch.inference_mode(mode == 1):
        memory = torch.zeros(100, dtype=DTYPES[dtype], device='meta' if disguise == 1 else 'cpu')
        tensor = memory.as_strided(geometry[:rank], geometry[7:7 + rank], offset)
        if disguise == 2: tensor = torch._neg_view(tensor)
        if disguise == 3: tensor = torch.nn.Parameter(tensor, requires_grad=False)
        if mode >= 2 and tensor.is_floating_point(): tensor.requires_grad_()
    return tensor[...] if mode == 3 else tensor
def facts(t): return t.dtype, t.shape, t.stride(), t.requires_grad, t.is_inference(), t.device, t.is_neg())";

// How many values each argument of `make` has. Ranks above five are stored apart from the tensor.
constexpr std::array kChoices = {7, 8, 4, 3, 6, 3, 3, 3, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4};
constexpr int kDisguise = 4;

using TensorLaws = TorchTest;

TEST_F(TensorLaws, FactsMatchExactlyTheTensorsThatHaveThem) {
  Exec(kDefinitions);
  EXPECT_TRUE(rc::check([this] {
    std::vector<int> first;
    first.reserve(kChoices.size());
    for (const int count : kChoices) first.push_back(Below(count));
    first[kDisguise] = 0;
    std::vector<int> second = first;
    const int changed = Below(Below(2) == 0 ? kDisguise + 1 : kChoices.size());
    second[changed] = Below(kChoices[changed]);
    const std::string both =
        absl::StrCat("a, b = make(", absl::StrJoin(first, ", "), "), make(", absl::StrJoin(second, ", "), ")");
    RC_LOG() << both;
    Exec(both);

    const absl::StatusOr<TensorFacts> facts = TensorFacts::Of(Eval("a").get());
    RC_ASSERT(facts.ok());
    const absl::StatusOr<TensorFacts> made = TensorFacts::Make(Eval("a.dtype").get(), facts->sizes(), facts->strides(),
                                                               Holds("a.requires_grad"), Holds("a.is_inference()"));
    RC_ASSERT(made.ok() && *made == *facts);
    RC_ASSERT(facts->Matches(Eval("b").get()) == Holds("facts(a) == facts(b)"));
    RC_ASSERT(facts->Explain(Eval("b").get()).empty() == Holds("facts(a) == facts(b)"));
  }));
}

}  // namespace
}  // namespace dynamo::bridge
