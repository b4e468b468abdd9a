#include "bridge/python/frame_hook.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "bridge/torch/testing.h"

namespace dynamo::bridge {
namespace {

using ::testing::ElementsAre;

class FrameHookTest : public TorchTest {};

// Notes each frame's name, and answers calls of `skipped` itself.
struct Spy : FrameHandler {
  PyObject* Evaluate(PendingFrame frame) override {
    names.push_back(Str(frame.code()->co_name));
    if (names.back() != "skipped") return frame.Run();
    frame.Discard();
    return Py_NewRef(Py_Ellipsis);
  }
  std::vector<std::string> names;
};

TEST_F(FrameHookTest, SeesCallsOnlyWhileItsScopeIsInnermost) {
  Exec("def inner(): pass\ndef outer(): inner()");
  Spy spy;
  {
    const FrameHookScope hooked(&spy);
    Exec("outer()");
    const FrameHookScope unhooked(nullptr);
    Exec("outer()");
  }
  Exec("outer()");
  EXPECT_THAT(spy.names, ElementsAre("outer", "inner"));
}

TEST_F(FrameHookTest, DiscardingReleasesArgumentsAtEveryDepthOfTheStack) {
  // Somewhere on the way down, a discarded frame is the first of a new chunk.
  Exec(R"(
import sys
token = object()
def skipped(*args, **kwargs): raise AssertionError
def descend(depth): return [skipped(token, key=token)] + (descend(depth - 1) if depth else [])
before = sys.getrefcount(token))");
  Spy spy;
  const FrameHookScope hooked(&spy);
  EXPECT_TRUE(Holds("descend(600) == [...] * 601 and sys.getrefcount(token) == before"));
}

TEST_F(FrameHookTest, AGeneratorGoesOnWithTheValuesThatItIsGiven) {
  struct Rewriter : Spy {
    PyObject* Resume(ResumingFrame frame) override {
      std::vector<PyObject*> values(frame.values().begin(), frame.values().end());
      values[0] = Py_True;
      frame.MoveTo(frame.offset() + 2, values);
      return frame.Run();
    }
  } rewriter;
  Exec("def twice(value):\n  yield value\n  yield value\nrunning = twice(False)\nfirst = next(running)");
  const FrameHookScope hooked(&rewriter);
  EXPECT_TRUE(Holds("(first, next(running)) == (False, True)"));
}

}  // namespace
}  // namespace dynamo::bridge
