// Effects that are held back and replayed end as those that CPython makes directly.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bridge/torch/testing.h"
#include "side_effects/dict_writes.h"
#include "side_effects/replay.h"

namespace dynamo::side_effects {
namespace {

using bridge::Ref;

int Below(size_t count) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, static_cast<int>(count))); }

// One program, written both as a Replay and as Python. Its loaded values are `state[0]` to `state[2]`.
class TwinProgram {
 public:
  explicit TwinProgram(PyObject* append) : append_(append) {
    for (int i = 0; i < 3; ++i) values_.push_back({Replay::Loaded(i), absl::StrCat("state[", i, "]")});
    dicts_ = {values_[0], values_[1]};
    lists_ = {values_[2]};
    for (int steps = Below(20); steps > 0; --steps) AddStep();
    replay_.Return(values_.back().at);
    absl::StrAppend(&source_, " return ", values_.back().text, "\n");
  }

  const Replay& replay() const { return replay_; }
  const std::string& source() const { return source_; }

 private:
  struct Value {
    Replay::Register at;
    std::string text;
  };

  static Value Pick(const std::vector<Value>& values) { return values[Below(values.size())]; }

  Value Number() {
    const int number = Below(3);
    return {replay_.Constant(bridge::NewInt(number).get()), absl::StrCat(number)};
  }

  Value Define(Replay::Register at, const std::string& expression) {
    values_.push_back({at, absl::StrCat("v", values_.size())});
    absl::StrAppend(&source_, " ", values_.back().text, " = ", expression, "\n");
    return values_.back();
  }

  void AddStep() {
    const Value a = Below(2) == 0 ? Number() : Pick(values_);
    const Value key = Below(20) == 0 ? Pick(values_) : Number();
    const Value dict = Pick(dicts_);
    const Value list = Pick(Below(20) == 0 ? values_ : lists_);
    switch (Below(7)) {
      case 0:
        Define(replay_.Tuple(std::array{a.at, key.at}), absl::StrCat("tuple([", a.text, ", ", key.text, "])"));
        break;
      case 1:
        lists_.push_back(
            Define(replay_.List(std::array{a.at, key.at}), absl::StrCat("[", a.text, ", ", key.text, "]")));
        break;
      case 2:
        dicts_.push_back(Define(replay_.NewDict(), "{}"));
        break;
      case 3:
        Define(replay_.Call(append_, {list.at, a.at}), absl::StrCat("list.append(", list.text, ", ", a.text, ")"));
        break;
      case 4:
        replay_.DeleteItem(dict.at, key.at);
        absl::StrAppend(&source_, " del ", dict.text, "[", key.text, "]\n");
        break;
      default:
        replay_.SetItem(dict.at, key.at, a.at);
        absl::StrAppend(&source_, " ", dict.text, "[", key.text, "] = ", a.text, "\n");
    }
  }

  PyObject* append_;
  Replay replay_;
  std::string source_ = "def direct(state):\n";
  std::vector<Value> values_;
  std::vector<Value> dicts_;
  std::vector<Value> lists_;
};

class Laws : public bridge::TorchTest {
 protected:
  // A pickle shows which objects are the same, as well as their values and their order.
  std::string Outcome(const Ref& state, Ref result) {
    if (!result) result = bridge::NewString(bridge::TakeExceptionText());
    const Ref both = bridge::NewTuple({state.get(), result.get()});
    return bridge::Repr(bridge::Call(bridge::Import("pickle", "dumps").get(), {both.get()}).get());
  }
};

TEST_F(Laws, AReplayDoesWhatPythonDoes) {
  Exec("import collections\ndef start(): return {0: 5, 1: 6}, collections.OrderedDict({1: 7, 2: 8}), [9]");
  EXPECT_TRUE(rc::check([this] {
    const TwinProgram program(Eval("list.append").get());
    RC_LOG() << program.source();
    Exec(program.source());
    const Ref direct = Eval("start()");
    const Ref replayed = Eval("start()");
    const std::string expected = Outcome(direct, bridge::Call(Eval("direct").get(), {direct.get()}));
    RC_ASSERT(Outcome(replayed, program.replay().Run(PySequence_Fast_ITEMS(replayed.get()), nullptr)) == expected);
  }));
}

Replay ReplayOf(const DictWrites& writes) {
  Replay replay;
  for (const auto& [key, value] : writes.writes()) {
    if (value) {
      replay.SetItem(Replay::Loaded(0), replay.Constant(key.get()), replay.Constant(value.get()));
    } else {
      replay.DeleteItem(Replay::Loaded(0), replay.Constant(key.get()));
    }
  }
  replay.Return(Replay::Loaded(0));
  return replay;
}

TEST_F(Laws, HeldBackWritesReadAndEndAsDirectOnes) {
  Exec("import collections\nkeys = 0, 0.0, 1, True, 1.0, 'a', (1, 2), None");  // A dict keeps the first of equal keys.
  const Ref keys = Eval("keys");
  EXPECT_TRUE(rc::check([&] {
    const auto any_key = [&] { return PyTuple_GET_ITEM(keys.get(), Below(Py_SIZE(keys.get()))); };
    const Ref direct = Eval(Below(2) == 0 ? "{}" : "collections.OrderedDict()");
    for (int count = Below(5); count > 0; --count) PyObject_SetItem(direct.get(), any_key(), Py_None);
    const Ref untouched = bridge::CallMethod(direct.get(), "copy");

    DictWrites writes;
    for (int step = Below(25); step > 0; --step) {
      PyObject* key = any_key();
      const Ref value = PyDict_Contains(direct.get(), key) == 1 && Below(2) == 0 ? Ref() : bridge::NewInt(step);
      value ? PyObject_SetItem(direct.get(), key, value.get()) : PyObject_DelItem(direct.get(), key);
      RC_ASSERT(writes.Record(key, value));

      PyObject* read = any_key();
      const DictWrites::Write* last = writes.Find(read);
      PyObject* seen = last != nullptr ? last->value.get() : PyDict_GetItem(untouched.get(), read);
      RC_ASSERT(seen == PyDict_GetItem(direct.get(), read));
    }
    const Ref replayed = ReplayOf(writes).Run(std::array{untouched.get()}.data(), nullptr);
    RC_ASSERT(replayed && bridge::Repr(replayed.get()) == bridge::Repr(direct.get()));
  }));
}

}  // namespace
}  // namespace dynamo::side_effects
