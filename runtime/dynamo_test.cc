#include "runtime/dynamo.h"

#include <gmock/gmock.h>

#include "bridge/torch/testing.h"

namespace dynamo {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct IdRecorder : callbacks::Callback {
  absl::Status Run(const callbacks::CallbackArgs& args) override {
    ids.push_back(args.compile_id);
    return absl::OkStatus();
  }
  std::vector<std::string> ids;
};

class DynamoTest : public bridge::TorchTest {
 protected:
  void SetUp() override {
    TorchTest::SetUp();
    Reset();
    CompileCallbacks().Register(callbacks::Phase::kStart, recorder_);
    Exec("def eager(x, log):\n  log.append(len(x))\n  return (x.sin() * 2).softmax(0)\nlog = []");
  }

  std::shared_ptr<IdRecorder> recorder_ = std::make_shared<IdRecorder>();
};

TEST_F(DynamoTest, CompilesOnceForEachShapeAndDoesWhatEagerDoes) {
  Set("compiled", Compile(Eval("eager").get(), {.fullgraph = true}));
  Exec("for x in map(torch.randn, (40, 40, 7)): torch.testing.assert_close(compiled(x, log), eager(x, []))");
  EXPECT_TRUE(Holds("log == [40, 40, 7]"));
  EXPECT_THAT(recorder_->ids, ElementsAre("0/0", "0/1"));
}

TEST_F(DynamoTest, GivesABackendTheGraph) {
  Exec("graphs = []\ndef backend(module, inputs):\n  graphs.append(module)\n  return module.forward");
  Set("compiled", Compile(Eval("eager").get(), {.backend = Eval("backend")}));
  Exec("compiled(torch.ones(3), log)");
  EXPECT_TRUE(Holds("len(graphs) == 1 and 'aten.sin' in graphs[0].code"));
}

TEST_F(DynamoTest, RefusesABreakUnderFullgraphBeforeAnythingRuns) {
  const bridge::Ref compiled = Compile(Eval("lambda: log.append(1) or print()").get(), {.fullgraph = true});
  EXPECT_FALSE(bridge::Call(compiled.get()));
  EXPECT_THAT(bridge::TakeExceptionText(), HasSubstr("Unsupported: No graph break is allowed here. `print`"));
  EXPECT_TRUE(Holds("log == []"));
}

TEST_F(DynamoTest, RefusesWhatCannotBeCalled) {
  EXPECT_FALSE(Compile(Py_None));
  EXPECT_EQ(bridge::TakeExceptionText(), "TypeError: compile() needs a callable, not NoneType");
}

}  // namespace
}  // namespace dynamo
