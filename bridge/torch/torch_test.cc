// Runs twice: on the fast paths, and with CDYNAMO_PORTABLE_BRIDGE=1 on their fallbacks.
#include "bridge/torch/torch.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "bridge/python/ref.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/random_state.h"
#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/tensors.h"
#include "bridge/torch/testing.h"
#include "bridge/torch/thread_pool.h"

namespace dynamo::bridge {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kFloat32 = 6;

using TorchBridge = TorchTest;

TEST_F(TorchBridge, UsesEveryFastPathUnlessToldNotTo) {
  EXPECT_EQ(DisabledFastPaths().size(), std::getenv("CDYNAMO_PORTABLE_BRIDGE") != nullptr ? 4 : 0);
}

TEST_F(TorchBridge, KnowsTensors) {
  EXPECT_TRUE(IsTensor(Eval("torch.nn.Parameter(torch.ones(1))").get()));
  EXPECT_FALSE(IsTensor(Eval("[1.0]").get()));
  EXPECT_EQ(AsObject(ParameterType()), Eval("torch.nn.Parameter").get());
}

TEST_F(TorchBridge, FactsIgnoreDataAndStorageOffset) {
  const TensorFacts facts = *TensorFacts::Of(Eval("torch.zeros(2, 3).t()").get());
  EXPECT_THAT(facts.sizes(), ElementsAre(3, 2));
  EXPECT_THAT(facts.strides(), ElementsAre(1, 3));
  EXPECT_EQ(facts.ToString(), "float32[3, 2] strides [1, 3] cpu");
  const Ref other = Eval("torch.ones(3, 3)[1:].t()");
  EXPECT_TRUE(facts.Matches(other.get()));
  EXPECT_EQ(facts.Explain(other.get()), "");
}

TEST_F(TorchBridge, FactsExplainEachDifference) {
  const TensorFacts facts = *TensorFacts::Of(Eval("torch.zeros(2, 3)").get());
  const std::pair<const char*, const char*> differences[] = {
      {"torch.zeros(2, 3).double()", "dtype is float64, expected float32"},
      {"torch.zeros(6)", "rank is 1, expected 2"},
      {"torch.zeros(5, 3)", "size at dimension 0 is 5, expected 2"},
      {"torch.zeros(3, 2).t()", "stride at dimension 0 is 1, expected 3"},
      {"torch.zeros(2, 3, requires_grad=True)", "requires_grad is True"},
      {"torch.inference_mode()(torch.zeros)(2, 3)", "is_inference() is True"},
      {"torch.zeros(2, 3, device='meta')", "device meta"},
      {"torch.zeros(2, 3).to_sparse()", "sparse"},
      {"torch.zeros(2, 3)._neg_view()", "negated"},
      {"torch.zeros(2, 3, dtype=torch.cfloat).conj()", "conjugate"},
      {"torch._efficientzerotensor(2, 3)", "ZeroTensor"},
  };
  for (const auto& [source, explanation] : differences) {
    const Ref tensor = Eval(source);
    EXPECT_FALSE(facts.Matches(tensor.get())) << source;
    EXPECT_THAT(facts.Explain(tensor.get()), HasSubstr(explanation));
  }
}

TEST_F(TorchBridge, FactsCoverTensorsOfHighRank) {
  const TensorFacts facts = *TensorFacts::Of(Eval("torch.zeros([2] * 7)").get());
  EXPECT_TRUE(facts.Matches(Eval("torch.ones([2] * 7)").get()));
  EXPECT_FALSE(facts.Matches(Eval("torch.ones([2] * 7).mT").get()));
}

TEST_F(TorchBridge, ModesSeeEachSwitch) {
  struct Case {
    const char* context;
    const char* difference;
    bool is_obstacle = false;
  };
  Exec("from torch.nn.attention import SDPBackend, sdpa_kernel");
  const Case cases[] = {
      {"torch.no_grad()", "grad mode is off, expected on"},
      {"torch.inference_mode()", "grad mode"},
      {"torch.autocast('cpu')", "autocast is on"},
      {"sdpa_kernel(SDPBackend.MATH)", "flash attention is off"},
      {"torch.device('cpu')", "function mode", true},
      {"torch.utils._python_dispatch.BaseTorchDispatchMode()", "dispatch mode", true},
      {"torch.autograd.forward_ad.dual_level()", "forward-mode", true},
      {"torch._C._AutoDispatchBelowAutograd()", "below autograd", true},
      {"torch._C._DisableTorchDispatch()", "Python dispatch", true},
  };
  const Modes plain = Modes::Current();
  EXPECT_EQ(plain.Obstacle(), "");
  for (const Case& test : cases) {
    Exec(std::string("context = ") + test.context + "; context.__enter__()");
    const Modes inside = Modes::Current();
    Exec("context.__exit__(None, None, None)");
    EXPECT_THAT(plain.Describe(inside), HasSubstr(test.difference));
    EXPECT_EQ(!inside.Obstacle().empty(), test.is_obstacle) << test.context;
    EXPECT_EQ(Modes::Current(), plain);
  }
}

TEST_F(TorchBridge, ModesSeeFunctionTransforms) {
  Exec("torch._C._functorch._vmap_increment_nesting(2, 'error')");
  const Modes inside = Modes::Current();
  Exec("torch._C._functorch._vmap_decrement_nesting()");
  EXPECT_THAT(inside.Obstacle(), HasSubstr("torch.func"));
}

TEST_F(TorchBridge, RestorerUndoesAnAbandonedWithBlock) {
  const Modes before = Modes::Current();
  {
    const ModeRestorer restorer;
    Exec("torch.set_grad_enabled(False); torch.set_default_dtype(torch.float64)");
    Exec("torch.autocast('cpu', dtype=torch.float16, cache_enabled=False).__enter__()");
  }
  EXPECT_EQ(Modes::Current(), before);
  EXPECT_TRUE(Holds("torch.is_autocast_cache_enabled()"));
  EXPECT_TRUE(Holds("(torch.autocast_increment_nesting(), torch.autocast_decrement_nesting()) == (1, 0)"));
}

TEST_F(TorchBridge, NewTensorsAreOrdinaryAndWritable) {
  const Ref tensor = NewTensor(kFloat32, {2, 2}, {1, 2});
  Set("t", tensor);
  auto* data = static_cast<float*>(WritableData(tensor.get(), 16).value_or(nullptr));
  for (int i = 0; i < 4; ++i) data[i] = static_cast<float>(i);
  BumpVersion(tensor.get());
  Set("alias", BorrowMemory(data + 1, kFloat32, {2}, {2}));
  EXPECT_TRUE(Holds("t.tolist() == [[0, 2], [1, 3]] and t._version == 1 and alias.tolist() == [1, 3]"));
  EXPECT_TRUE(Holds("t.resize_(9).numel() == 9"));
}

TEST_F(TorchBridge, AllocationFailureIsAPythonError) {
  EXPECT_FALSE(NewTensor(kFloat32, {int64_t{1} << 58}, {1}));
  EXPECT_THAT(TakeExceptionText(), HasSubstr("RuntimeError"));
}

TEST_F(TorchBridge, DataIsFoundOnlyWithinTheStorage) {
  Exec("t = torch.arange(4.0)[1:]");
  const Ref tensor = Eval("t");
  EXPECT_EQ(*static_cast<float*>(ReadableData(tensor.get(), 12).value_or(nullptr)), 1.0F);
  EXPECT_FALSE(ReadableData(tensor.get(), 16));
  Exec("t.untyped_storage().resize_(0)");
  EXPECT_FALSE(ReadableData(tensor.get(), 12));
  EXPECT_FALSE(WritableData(tensor.get(), 12));
}

TEST_F(TorchBridge, WritingLeavesALazyCloneAlone) {
  Exec("t = torch.zeros(1); twin = t._lazy_clone()");
  *static_cast<float*>(WritableData(Eval("t").get(), 4).value_or(nullptr)) = 1;
  EXPECT_TRUE(Holds("(t.item(), twin.item()) == (1, 0)"));
}

TEST_F(TorchBridge, RandomStateComesBack) {
  const RandomState state = RandomState::Capture();
  Exec("first = torch.rand(3)");
  state.Restore();
  EXPECT_TRUE(Holds("torch.equal(first, torch.rand(3))"));
}

TEST_F(TorchBridge, ThreadPoolFollowsSetNumThreads) {
  if (!HasTorchThreadPool()) GTEST_SKIP() << "the pool has no fallback";
  Exec("torch.set_num_threads(3)");
  EXPECT_EQ(TorchThreadCount(), 3);
  std::atomic<int64_t> covered = 0;
  const auto count = [](int64_t begin, int64_t end, void* total) {
    *static_cast<std::atomic<int64_t>*>(total) += end - begin;
  };
  TorchParallelFor(0, 100, 1, count, &covered);
  EXPECT_EQ(covered, 100);
}

}  // namespace
}  // namespace dynamo::bridge
