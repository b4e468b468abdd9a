#include "side_effects/replay.h"

#include <array>

#include "bridge/torch/testing.h"
#include "side_effects/dict_writes.h"

namespace dynamo::side_effects {
namespace {

using bridge::Ref;

class ReplayTest : public bridge::TorchTest {};

TEST_F(ReplayTest, HeldBackWritesEndAsDirectOnesDo) {
  // Every sequence of five stores and deletions over three keys, of which two exist.
  constexpr int kChoices = 6;
  for (int program = 0; program < kChoices * kChoices * kChoices * kChoices * kChoices; ++program) {
    const Ref direct = Ref::Steal(Py_BuildValue("{i:s,i:s}", 0, "old", 1, "old"));
    const Ref replayed = Ref::Steal(PyDict_Copy(direct.get()));
    DictWrites writes;
    for (int rest = program, step = 0; step < 5; ++step, rest /= kChoices) {
      const Ref key = bridge::NewInt(rest % 3);
      const Ref value = rest % kChoices < 3 ? bridge::NewInt(step) : Ref();
      if (!value && PyDict_Contains(direct.get(), key.get()) == 0) continue;
      ASSERT_EQ(PyDict_Type.tp_as_mapping->mp_ass_subscript(direct.get(), key.get(), value.get()), 0);
      ASSERT_TRUE(writes.Record(key.get(), value));
      ASSERT_EQ(writes.Find(key.get())->value.get(), value.get());
    }
    Replay replay;
    for (const auto& [key, value] : writes.writes()) {
      if (value) {
        replay.SetItem(Replay::Loaded(0), replay.Constant(key.get()), replay.Constant(value.get()));
      } else {
        replay.DeleteItem(Replay::Loaded(0), replay.Constant(key.get()));
      }
    }
    replay.Return(Replay::Loaded(0));
    ASSERT_EQ(bridge::Repr(replay.Run(std::array{replayed.get()}.data(), nullptr).get()), bridge::Repr(direct.get()));
  }
}

TEST_F(ReplayTest, StoresBypassASubclassAndKeepAnOrderedDictsOrder) {
  Exec("import collections\nclass Shy(collections.OrderedDict):\n  __setitem__ = None\ntable = Shy()");
  Replay replay;
  replay.SetItem(Replay::Loaded(0), replay.Constant(Py_None), replay.NewDict());
  replay.Return(Replay::Loaded(0));
  EXPECT_TRUE(replay.Run(std::array{Eval("table").get()}.data(), nullptr));
  EXPECT_TRUE(Holds("list(table.items()) == [(None, {})]"));
}

TEST_F(ReplayTest, StopsAtTheFirstStepThatRaises) {
  Exec("log = []");
  Replay replay;
  const Ref append = Eval("log.append");
  replay.Call(append.get(), {replay.Constant(Py_True)});
  replay.DeleteItem(replay.NewDict(), replay.Constant(Py_None));
  replay.Return(replay.Call(append.get(), {replay.Constant(Py_False)}));
  EXPECT_FALSE(replay.Run(nullptr, nullptr));
  EXPECT_EQ(bridge::TakeExceptionText(), "KeyError: None");
  EXPECT_TRUE(Holds("log == [True]"));
}

TEST_F(ReplayTest, IsRebuiltFromWellFormedPartsOnly) {
  Replay replay;
  replay.Return(replay.Tuple(std::array{Replay::Loaded(0), Replay::Output(0)}));
  const auto accepts = [&replay](auto edit) {
    Replay::Parts parts = replay.parts();
    edit(parts);
    return Replay::FromParts(std::move(parts), /*loaded_count=*/1, /*output_count=*/1).ok();
  };
  EXPECT_TRUE(accepts([](auto&) {}));
  EXPECT_FALSE(accepts([](auto& parts) { parts.operands[0] = Replay::Loaded(1); }));
  EXPECT_FALSE(accepts([](auto& parts) { parts.operands[1] = parts.result; }));
  EXPECT_FALSE(accepts([](auto& parts) { parts.steps[0].count = 3; }));
  EXPECT_FALSE(accepts([](auto& parts) { parts.steps[0].op = Replay::Op::kSetItem; }));
  EXPECT_FALSE(accepts([](auto& parts) { parts.result.index = -1; }));
}

}  // namespace
}  // namespace dynamo::side_effects
