// Sealing is only a shortcut: whatever changes, a sealed program says and gathers what a fresh one does.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <array>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bridge/torch/testing.h"
#include "guards/guard_program.h"

namespace dynamo::guards {
namespace {

using bridge::Ref;

int Below(size_t count) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, static_cast<int>(count))); }

constexpr const char* kWorld = R"(
import collections, types
class Base: shared = 1
class Rival: shared = 2
class Box(Base): pass
class Other(Base): pass
def leaf():
    made = Box()
    made.scale = 2
    return made
def make():
    box = leaf()
    box.inner = box.twin = leaf()
    box.table, box.order = {'a': 1, 'b': 2}, collections.OrderedDict(a=1, b=2)
    box.items, box.pair, box.cell = [1, leaf()], (1, {'a': 1}), types.CellType(leaf())
    box.weight, box.payload = torch.zeros(2, 3), object()
    return box
def assign(target, value):  # Often enough that CPython specialises the store.
    for _ in range(40): target.scale = value
box = make()
home = {'box': box})";

// Each change, and what undoes it. Those with nothing to undo leave every guard true.
constexpr std::pair<const char*, const char*> kChanges[] = {
    {"box = home['box'] = make()", ""},
    {"home['other'] = object()", ""},
    {"box.unread = object()", ""},
    {"box.payload = object()", ""},
    {"box.__dict__ = dict(box.__dict__)", ""},
    {"box.inner = box.twin = leaf()", ""},
    {"box.table = dict(box.table)", ""},
    {"box.items[1] = None; box.items[1] = leaf()", ""},
    {"box.cell.cell_contents = leaf()", ""},
    {"box.weight = torch.ones(2, 3)", ""},
    {"Box.unread = object()", ""},
    {"del home['box']", "home['box'] = box"},
    {"box.scale = 2.0", "box.scale = 2"},
    {"del box.scale", "box.scale = 2"},
    {"assign(box, 3)", "assign(box, 2)"},
    {"assign(box.inner, 3)", "assign(box.inner, 2)"},
    {"vars(box.inner)['scale'] = 3", "vars(box.inner).update(scale=2)"},
    {"kept = box.inner.__dict__; box.inner.__dict__ = {'scale': 3}", "box.inner.__dict__ = kept"},
    {"del box.inner.__dict__", "box.inner.scale = 2"},
    {"box.inner.__class__ = Other", "box.inner.__class__ = Box"},
    {"box.__class__ = Other", "box.__class__ = Box"},
    {"box.twin = leaf()", "box.twin = box.inner"},
    {"box.shared = 1", "del box.shared"},
    {"Base.shared = 2", "Base.shared = 1"},
    {"Box.shared = 2", "del Box.shared"},
    {"Box.__bases__ = (Rival,)", "Box.__bases__ = (Base,)"},
    {"Base.missing = 1", "del Base.missing"},
    {"box.table['a'] = True", "box.table['a'] = 1"},
    {"box.table['c'] = 3", "box.table.popitem()"},
    {"box.table['a'] = box.table.pop('a')", "box.table['b'] = box.table.pop('b')"},
    {"box.table.clear()", "box.table |= {'a': 1, 'b': 2}"},
    {"box.order.move_to_end('a')", "box.order.move_to_end('b')"},
    {"box.order['c'] = 3", "del box.order['c']"},
    {"box.items.append(0)", "box.items.pop()"},
    {"box.items.reverse()", "box.items.reverse()"},
    {"box.items.clear()", "box.items += [1, leaf()]"},
    {"box.items[1] = box.inner", "box.items[1] = leaf()"},
    {"box.items[1].scale = 3", "box.items[1].scale = 2"},
    {"box.pair[1]['a'] = 2", "box.pair[1]['a'] = 1"},
    {"box.pair = (1,)", "box.pair = (1, {'a': 1})"},
    {"del box.cell.cell_contents", "box.cell.cell_contents = leaf()"},
    {"box.cell.cell_contents.scale = 3", "box.cell.cell_contents.scale = 2"},
    {"box.weight.t_()", "box.weight.t_()"},
    {"box.weight.data = torch.zeros(6)", "box.weight.data = torch.zeros(2, 3)"},
    {"box.weight.requires_grad_()", "box.weight.requires_grad_(False)"},
    {"box.weight = 1", "box.weight = torch.zeros(2, 3)"},
};

class Laws : public bridge::TorchTest {
 protected:
  static constexpr int kClauses = 12;

  // Guards some of the world, which it reaches from an argument, from a dict or as a constant.
  GuardProgram RandomProgram() {
    guards_ = {};
    const int root = Below(3);
    const SourceId box = root == 0   ? guards_.Local(0, "box")
                         : root == 1 ? guards_.Item(guards_.Constant(Eval("home").get()), bridge::Intern("box"))
                                     : guards_.Constant(Eval("box").get());
    for (int count = 1 + Below(kClauses); count > 0; --count) AddClause(box, Below(kClauses));
    const std::vector gathered = {Attribute(box, "payload"), Attribute(box, "weight")};
    return {std::move(guards_), gathered};
  }

  // Applies `change`, which an earlier one may make impossible.
  void ExpectSameVerdictAfter(const char* change, GuardProgram& sealed) {
    RC_LOG() << change << "\n";
    Exec(absl::StrCat("try: pass; ", change,
                      "\nexcept (AttributeError, LookupError, RuntimeError, TypeError, ValueError): pass"));
    const std::array<Ref, 2> got = Gathered(sealed);
    GuardProgram fresh(sealed);
    const std::array<Ref, 2> expected = Gathered(fresh);
    RC_ASSERT(got[0].get() == expected[0].get() && got[1].get() == expected[1].get());
    ++(expected[0] ? passes_ : failures_);
  }

  int passes_ = 0;
  int failures_ = 0;

 private:
  // Nulls if the guards fail.
  std::array<Ref, 2> Gathered(GuardProgram& program) {
    std::array<PyObject*, 2> out = {};
    if (!program.Evaluate({.locals = std::array{Eval("box").get()}.data()}, out.data())) return {};
    return {Ref::Steal(out[0]), Ref::Steal(out[1])};
  }

  PyTypeObject* Class(const char* name) { return bridge::AsType(Eval(name).get()); }
  SourceId Typed(SourceId source, const char* type) {
    guards_.ExpectType(source, Class(type));
    return source;
  }
  SourceId Attribute(SourceId owner, const char* name) {
    return guards_.Item(guards_.InstanceDict(Typed(owner, "Box")), bridge::Intern(name));
  }
  void Equals(SourceId source, int number) { guards_.ExpectEquals(source, bridge::NewInt(number).get()); }

  void AddClause(SourceId box, int clause) {
    const auto part = [&](const char* name, const char* type) { return Typed(Attribute(box, name), type); };
    switch (clause) {
      case 0:
        return Equals(Attribute(box, "scale"), 2);
      case 1:
        return Equals(Attribute(Attribute(box, "inner"), "scale"), 2);
      case 2:
        guards_.ExpectPresent(Attribute(box, "shared"), false);
        guards_.ExpectPresent(guards_.TypeAttribute(Class("Box"), bridge::Intern("missing")), false);
        return Equals(guards_.TypeAttribute(Class("Box"), bridge::Intern("shared")), 1);
      case 3:
        return Equals(guards_.Item(part("table", "dict"), bridge::Intern("a")), 1);
      case 4:
        return guards_.ExpectKeys(part("table", "dict"), Eval("('a', 'b')").get());
      case 5:
        return guards_.ExpectKeys(part("order", "collections.OrderedDict"), Eval("('a', 'b')").get());
      case 6:
        guards_.ExpectLength(part("items", "list"), 2);
        return Equals(Attribute(guards_.Element(part("items", "list"), 1), "scale"), 2);
      case 7:
        guards_.ExpectLength(part("pair", "tuple"), 2);
        return Equals(guards_.Item(Typed(guards_.Element(part("pair", "tuple"), 1), "dict"), bridge::Intern("a")), 1);
      case 8: {
        const bridge::PointerField contents{.offset = offsetof(PyCellObject, ob_ref)};
        return Equals(Attribute(guards_.Pointer(part("cell", "types.CellType"), contents, "cell"), "scale"), 2);
      }
      case 9:
        return guards_.ExpectTensor(part("weight", "torch.Tensor"), *bridge::TensorFacts::Of(Eval("box.weight").get()));
      case 10:
        guards_.ExpectSame(Attribute(box, "inner"), Attribute(box, "twin"));
        return guards_.ExpectDistinct(std::array{Attribute(box, "inner")},
                                      std::array{guards_.Element(part("items", "list"), 1)});
      default:
        guards_.ExpectIs(Attribute(box, "inner"), Eval("box.inner").get());
        return Equals(guards_.Call(Eval("len").get(), {part("order", "collections.OrderedDict")}, "len({})"), 2);
    }
  }

  GuardSet guards_;
};

TEST_F(Laws, ASealedProgramAgreesWithAFreshOne) {
  EXPECT_TRUE(rc::check([this] {
    Exec(kWorld);
    GuardProgram sealed = RandomProgram();
    ExpectSameVerdictAfter("", sealed);
    for (int steps = Below(25); steps > 0; --steps) {
      const auto& [change, undo] = kChanges[Below(std::size(kChanges))];
      ExpectSameVerdictAfter(change, sealed);
      if (Below(10) < 9) ExpectSameVerdictAfter(undo, sealed);
    }
  }));
  EXPECT_GT(passes_, failures_ / 2);  // Only a pass seals.
  EXPECT_GT(failures_, passes_ / 10);
}

}  // namespace
}  // namespace dynamo::guards
