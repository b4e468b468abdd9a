#include "guards/guard_program.h"

#include <gmock/gmock.h>

#include <array>
#include <memory>

#include "bridge/torch/testing.h"

namespace dynamo::guards {
namespace {

using bridge::Ref;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Guards `box.inner.scale == 2`, and gathers `box.inner.payload`.
class GuardProgramTest : public bridge::TorchTest {
 protected:
  void SetUp() override {
    TorchTest::SetUp();
    Exec(R"(
class Box: pass
def make():
    box = Box()
    box.inner = Box()
    box.inner.scale, box.inner.payload = 2, Box()
    return box
box = make())");
    GuardSet guards;
    const auto attribute = [&](SourceId owner, const char* name) {
      guards.ExpectType(owner, bridge::AsType(Eval("Box").get()));
      return guards.Item(guards.InstanceDict(owner), bridge::Intern(name));
    };
    const SourceId inner = attribute(guards.Local(0, "box"), "inner");
    guards.ExpectEquals(attribute(inner, "scale"), Eval("2").get());
    const SourceId payload = attribute(inner, "payload");
    program_ = std::make_unique<GuardProgram>(std::move(guards), std::vector{payload});
    ASSERT_TRUE(Passes());  // The program is sealed from here on.
  }

  // Also checks that the gathered value is the current one.
  bool Passes() {
    const Ref box = Eval("box");
    const std::array locals = {box.get()};
    PyObject* gathered = nullptr;
    if (!program_->Evaluate({.locals = locals.data()}, &gathered)) {
      reason_ = program_->ExplainFailure({.locals = locals.data()});
      return false;
    }
    EXPECT_EQ(Ref::Steal(gathered).get(), Eval("box.inner.payload").get());
    return true;
  }

  std::unique_ptr<GuardProgram> program_;
  std::string reason_;
};

TEST_F(GuardProgramTest, ACopyOutlivesTheOriginal) {
  auto copy = std::make_unique<GuardProgram>(GuardSet(), std::vector<SourceId>());
  *copy = *program_;
  program_ = std::move(copy);
  EXPECT_TRUE(Passes());
  Exec("box.inner.scale = 3");
  EXPECT_FALSE(Passes());
}

TEST_F(GuardProgramTest, SeesAStoreBySpecialisedCode) {
  Exec("def assign(target, value): target.scale = value\nfor _ in range(500): assign(box.inner, 2)");
  EXPECT_TRUE(Passes());
  Exec("assign(box.inner, 3)");
  EXPECT_FALSE(Passes());
  EXPECT_EQ(reason_, "expected that box.inner.scale == 2, got 3");
}

TEST_F(GuardProgramTest, TellsEqualNumbersOfOtherTypesApart) {
  Exec("box.inner.scale = 2.0");
  EXPECT_FALSE(Passes());
}

TEST_F(GuardProgramTest, SeesAChangeOfClassOrOfDict) {
  Exec("class Other: pass\nbox.inner.__class__ = Other");
  EXPECT_FALSE(Passes());
  EXPECT_THAT(reason_, HasSubstr("type(box.inner) is Box"));
  Exec("box.inner.__class__ = Box");
  EXPECT_TRUE(Passes());
  Exec("box.inner.__dict__ = {'payload': None}");
  EXPECT_FALSE(Passes());
  EXPECT_EQ(reason_, "box.inner.scale no longer exists");
}

TEST_F(GuardProgramTest, PassesOnOtherObjectsAndAfterUnreadChanges) {
  for (int i = 0; i < 5; ++i) {
    Exec("box.inner.unread = object()");
    EXPECT_TRUE(Passes());
    Exec("del box\nbox = make()");  // Most likely at the old addresses.
    EXPECT_TRUE(Passes());
  }
}

TEST_F(GuardProgramTest, KeepsNothingThatItLoadsAlive) {
  Exec("import weakref\nalive = weakref.ref(box.inner.payload)\ndel box");
  EXPECT_TRUE(Holds("alive() is None"));
}

TEST_F(GuardProgramTest, LetsAnExpectedClassDieAndThenFails) {
  Exec("import gc, weakref\nalive = weakref.ref(Box)\nclass Box: pass\nbox = make()\ngc.collect()");
  EXPECT_TRUE(Holds("alive() is None"));
  EXPECT_FALSE(Passes());
  EXPECT_THAT(reason_, HasSubstr("no longer exists"));
}

// Guards that `items` is a list whose first item is 1, and that `flag` is True.
GuardSet ListAndFlag() {
  GuardSet guards;
  const SourceId items = guards.Local(0, "items");
  guards.ExpectType(items, &PyList_Type);
  guards.ExpectEquals(guards.Element(items, 0), bridge::NewInt(1).get());
  guards.ExpectIs(guards.Local(1, "flag"), Py_True);
  return guards;
}

TEST_F(GuardProgramTest, ExplainsEveryFailureWithoutLookingIntoAWrongType) {
  const GuardProgram program(ListAndFlag(), {});
  EXPECT_THAT(program.ExplainAllFailures({.locals = std::array{Py_None, Py_False}.data()}),
              ElementsAre(HasSubstr("type(items)"), HasSubstr("flag")));
}

TEST_F(GuardProgramTest, ADroppedTypeCheckLeavesTheLayoutThatLoadsNeed) {
  GuardSet guards = ListAndFlag();
  guards.Drop(std::array<size_t, 2>{0, 2}, {}, {}, {});
  GuardProgram program(std::move(guards), {});
  EXPECT_TRUE(
      program.Evaluate({.locals = std::array{Eval("type('L', (list,), {})([1])").get(), Py_None}.data()}, nullptr));
  EXPECT_FALSE(program.Evaluate({.locals = std::array{Eval("(1,)").get(), Py_True}.data()}, nullptr));
}

TEST_F(GuardProgramTest, IsRebuiltFromWellFormedPartsOnly) {
  const auto accepts = [](auto edit) {
    GuardSet::Parts parts = ListAndFlag().parts();
    edit(parts);
    return GuardSet::FromParts(std::move(parts), /*local_count=*/2).ok();
  };
  EXPECT_TRUE(accepts([](auto&) {}));
  EXPECT_FALSE(accepts([](auto& parts) { parts.sources[0].index = 2; }));
  EXPECT_FALSE(accepts([](auto& parts) { parts.sources[1].parent = SourceId{1}; }));
  EXPECT_FALSE(accepts([](auto& parts) { parts.checks[0].source = SourceId{3}; }));
  EXPECT_FALSE(accepts([](auto& parts) { parts.checks[0].expected = bridge::NewInt(1); }));
  EXPECT_FALSE(accepts([](auto& parts) { parts.checks[0].origin = 0; }));
}

TEST_F(GuardProgramTest, OnlyMarkedObjectsMustBeDistinct) {
  GuardSet guards;
  guards.ExpectDistinct(std::array{guards.Local(0, "a")}, std::array{guards.Local(1, "b"), guards.Local(2, "c")});
  GuardProgram program(std::move(guards), {});
  EXPECT_TRUE(program.Evaluate({.locals = std::array{Py_None, Py_True, Py_True}.data()}, nullptr));
  EXPECT_FALSE(program.Evaluate({.locals = std::array{Py_None, Py_True, Py_None}.data()}, nullptr));
}

TEST_F(GuardProgramTest, ConstantsCompareByWhatAProgramCouldSee) {
  const auto same = [this](const char* a, const char* b) { return SameConstant(Eval(a).get(), Eval(b).get()); };
  EXPECT_TRUE(same("(float('nan'), 10**30)", "(float('nan'), 10**30)"));
  EXPECT_FALSE(same("(0.0,)", "(-0.0,)"));
  EXPECT_FALSE(same("(1,)", "(True,)"));
  EXPECT_FALSE(same("range(0)", "range(5, 5)"));
}

}  // namespace
}  // namespace dynamo::guards
