#include "tracer/recording/recorder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "bridge/torch/modes.h"
#include "bridge/torch/testing.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Kind = CallResult::Kind;

class RecorderTest : public bridge::TorchTest {
 protected:
  void SetUp() override {
    TorchTest::SetUp();
    Exec("import sys, warnings; T = torch._C.TensorBase; F = torch._C._nn");
    Restart();
  }

  // Begins again, with the stand-ins x, w (which requires gradients) and i.
  void Restart() {
    recorder_.emplace();
    Set("x", *recorder_->AddInput(Eval("torch.ones(2, 3)").get()));
    Set("w", *recorder_->AddInput(Eval("torch.ones(3, 2, requires_grad=True)").get()));
    Set("i", *recorder_->AddInput(Eval("torch.ones(2, dtype=torch.long)").get()));
  }

  // Names the result y.
  CallResult Call(const std::string& callable, const std::string& args, const std::string& kwargs = "") {
    const Ref function = Eval(callable);
    EXPECT_TRUE(IsRecordable(function.get())) << callable;
    CallResult result =
        recorder_->Call(function.get(), Eval("tuple([" + args + "])").get(), Eval("dict(" + kwargs + ")").get());
    if (result.value) Set("y", result.value);
    return result;
  }

  Recording Finish() { return *recorder_->Finish({Eval("y").get()}); }

  static std::vector<std::string> Names(const Recording& recording) {
    std::vector<std::string> names;
    for (const graph::aten::Call& call : recording.program.calls()) names.push_back(call.name);
    return names;
  }

  std::optional<Recorder> recorder_;
};

TEST_F(RecorderTest, RecordsOpsWithoutImportingTheCompilerStack) {
  recorder_->SetLocation("model.py", 7);
  Call("T.__mul__", "x, 2");
  Call("T.T", "y");
  Call("torch.linalg.qr", "y");
  Exec("y = y.R");
  EXPECT_TRUE(IsStandIn(Eval("y").get()));
  EXPECT_TRUE(Holds("y.shape == (2, 2) and y.stride() == (1, 2)"));
  const Recording recording = Finish();
  EXPECT_THAT(Names(recording), ElementsAre("mul.Tensor", "permute", "linalg_qr"));
  EXPECT_THAT(recording.used_inputs, ElementsAre(0));
  EXPECT_EQ(recording.locations[recording.calls[2].location].line, 7);
  EXPECT_FALSE(recording.needs_gradients);
  EXPECT_TRUE(Holds("not {'sympy', 'torch._dynamo', 'torch._inductor'} & set(sys.modules)"));
}

TEST_F(RecorderTest, ReturnsTheSameObjectWhereEagerDoes) {
  for (const char* method : {"T.contiguous", "T.float", "T.relu_"}) {
    EXPECT_EQ(Call(method, "x").value.get(), Eval("x").get()) << method;
  }
  const Ref copy = Call("T.clone", "x").value;
  EXPECT_EQ(Call("T.unsqueeze_", "y, 0").value.get(), copy.get());
  EXPECT_TRUE(Holds("y.shape == (1, 2, 3)"));
}

TEST_F(RecorderTest, NeedsGradientsOnlyIfHistoryEscapes) {
  Call("torch.mm", "x, w");
  EXPECT_TRUE(Holds("y.requires_grad"));
  EXPECT_TRUE(Finish().needs_gradients);
  Restart();
  Call("torch.mm", "x, w");
  Call("T.argmax", "y");
  EXPECT_FALSE(Finish().needs_gradients);
}

TEST_F(RecorderTest, RefusesWhatAGraphCannotHold) {
  struct Case {
    const char* callable;
    const char* args;
    const char* reason;
    const char* kwargs = "";
  };
  const Case cases[] = {
      {"torch.nonzero", "x", "data"},
      {"torch.equal", "x, x", "data"},
      {"torch.tensor", "[x, x]", "list of tensors"},
      {"T.__getitem__", "x, (0, [i])", "list of tensors"},
      {"torch.add", "x, torch.ones(3)", "not a graph input"},
      {"torch.rand", "2", "Generator", "generator=torch.Generator()"},
      {"torch.zeros", "2", "device meta", "device='meta'"},
      {"torch.zeros", "2", "leaf", "requires_grad=True"},
      {"torch.tensor", "x", "warns"},
      {"T.t_", "x", "in place"},
      {"T.resize_", "x, 7", "resizes"},
      {"T.as_strided", "x, [2], [1], 0", "storage"},
      {"T.as_strided", "x, [7], [1]", ""},
      {"T.to_sparse", "x", "sparse"},
      {"F.one_hot", "i", "data"},
  };
  for (const Case& test : cases) {
    Restart();
    const CallResult result = Call(test.callable, test.args, test.kwargs);
    EXPECT_NE(result.kind, Kind::kReturned) << test.callable;
    EXPECT_THAT(result.reason, HasSubstr(test.reason)) << test.callable;
  }
}

TEST_F(RecorderTest, KeepsTheRangeCheckOfOneHot) {
  Call("F.one_hot", "i, 3");
  EXPECT_THAT(Names(Finish()), ElementsAre("one_hot"));
}

TEST_F(RecorderTest, RefusesOpsThatDifferOnStandIns) {
  Call("torch.empty", "0", "dtype=torch.long");
  EXPECT_THAT(Call("torch.linalg.matrix_rank", "x", "out=y").reason, HasSubstr("out"));
  Restart();
  const bridge::ModeRestorer restorer;
  bridge::SetAutocastEnabled(true);
  EXPECT_THAT(Call("torch.linalg.pinv", "x").reason, HasSubstr("autocast"));
}

TEST_F(RecorderTest, RunsNoKernelOfACustomOpButItsFake) {
  Exec(R"(
ran = []
library = torch.library.Library("recorder_test", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", ran.append, "CPU")
library.impl("twice", ran.append, "Autograd")
library.impl("twice", lambda x: x.new_empty(2, *x.shape), "Meta")
)");
  EXPECT_EQ(Call("torch.ops.recorder_test.twice", "x").kind, Kind::kReturned);
  EXPECT_TRUE(Holds("y.shape == (2, 2, 3) and not ran"));
  EXPECT_TRUE(Finish().program.calls()[0].effects.external);
  Restart();
  EXPECT_THAT(Call("torch.ops.recorder_test.twice.default", "w").reason, HasSubstr("gradients"));
}

TEST_F(RecorderTest, RefusesMasksAndItems) {
  Call("T.__gt__", "x, 0");
  EXPECT_EQ(Call("T.__getitem__", "x, y").kind, Kind::kUncapturable);
  Restart();
  Call("T.sum", "i");
  EXPECT_EQ(Call("torch.zeros", "y").kind, Kind::kUncapturable);
}

TEST_F(RecorderTest, WritesThroughDataCountNoVersion) {
  Call("T.data", "w");
  Call("T.__getitem__", "y, 0");
  EXPECT_EQ(Call("T.zero_", "y").kind, Kind::kReturned);
  EXPECT_FALSE(Finish().program.calls().back().effects.bumps_versions);
}

TEST_F(RecorderTest, ReportsWhatEagerWouldReject) {
  EXPECT_EQ(Call("torch.mm", "x, x").kind, Kind::kRaises);
  Restart();
  EXPECT_EQ(Call("torch.add", "x").kind, Kind::kRaises);
  Restart();
  EXPECT_EQ(Call("T.add_", "w, 1").kind, Kind::kRaises);
}

TEST_F(RecorderTest, LeavesNoTrace) {
  Exec(R"(
packed = []
hooks = torch.autograd.graph.saved_tensors_hooks(packed.append, print)
hooks.__enter__()
before = torch.get_rng_state(), list(warnings.filters), torch.is_warn_always_enabled()
)");
  const bridge::Modes modes = bridge::Modes::Current();
  EXPECT_EQ(Call("torch.poisson", "x").kind, Kind::kReturned);
  EXPECT_EQ(Call("torch.mm", "x, w").kind, Kind::kReturned);
  Exec("hooks.__exit__()");
  EXPECT_EQ(bridge::Modes::Current(), modes);
  EXPECT_TRUE(Holds("torch.equal(before[0], torch.get_rng_state()) and not packed"));
  EXPECT_TRUE(Holds("before[1:] == (warnings.filters, torch.is_warn_always_enabled())"));
}

TEST_F(RecorderTest, RefusesChangesOfModesThatGraphsInherit) {
  const bridge::ModeRestorer restorer;
  Exec("torch.set_default_dtype(torch.float64)");
  EXPECT_THAT(Call("torch.ones", "2").reason, HasSubstr("default dtype"));
}

TEST_F(RecorderTest, FunctionsThatBypassTheDispatcherAreNotRecordable) {
  for (const char* callable : {"T.grad",
                               "T.grad_fn",
                               "T.is_leaf",
                               "T._base",
                               "T._version",
                               "T.requires_grad_",
                               "T.retain_grad",
                               "T.detach_",
                               "T.tolist",
                               "T.numpy",
                               "T.data_ptr",
                               "T.untyped_storage",
                               "T.storage_offset",
                               "T.set_",
                               "T.apply_",
                               "T.is_inference",
                               "torch.from_numpy",
                               "torch.asarray",
                               "torch.is_grad_enabled",
                               "torch.ops.aten.set_data",
                               "torch.ones(1).add",
                               "len",
                               "list.append",
                               "torch.nn.functional.relu"}) {
    EXPECT_FALSE(IsRecordable(Eval(callable).get())) << callable;
  }
}

TEST_F(RecorderTest, StandInsRaiseOutsideACall) {
  Exec("try: x + 1\nexcept RuntimeError as error: message = str(error)");
  EXPECT_TRUE(Holds("'tracing' in message"));
}

}  // namespace
}  // namespace dynamo::tracer
