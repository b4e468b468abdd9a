#include "oracle/ops/generator.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "oracle/ops/call_draw.h"
#include "oracle/ops/draft.h"
#include "oracle/ops/python_text.h"
#include "oracle/ops/shrinker.h"
#include "oracle/ops/sizes.h"

namespace dynamo::oracle::ops {
namespace {

namespace aten = graph::aten;
using Verdict = aten::Inference::Verdict;

constexpr int kChainedAttempts = 25;
constexpr int kAttempts = 400;
constexpr int kMostResults = 8;
constexpr int kGrowthAttempts = 8;
// Enough for kernels to be split among threads.
constexpr std::int64_t kLargeBudget = 50'000;

bool IsAffordable(const Draft& draft, const aten::Inference& inference) {
  const auto is_small = [&](const aten::Result& result) {
    const aten::Layout& layout = result.layout;
    const graph::Size extent = Max(layout.elements(), graph::StorageExtent(layout.sizes, layout.strides));
    return layout.rank() <= 7 && extent.constant() <= (4 * draft.budget) + 500;
  };
  return inference.results.size() <= kMostResults && std::ranges::all_of(inference.results, is_small);
}

// Whether eager trusts its caller, and may leave its buffers if the arguments are wrong.
bool IsUnchecked(const Schema& schema) {
  return (schema.name.starts_with('_') && !schema.name.starts_with("__")) || schema.name.starts_with("native_");
}

class Generator {
 public:
  Generator(const Catalog& catalog, std::uint64_t seed) : catalog_(catalog), random_(seed) {}

  TestCase Generate(const std::vector<std::string>& isas) && {
    ChooseSettings(isas);
    std::vector<const Schema*> schemas(
        draft_.budget == kLargeBudget ? random_.Between(1, 3) : random_.Pick({1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 6, 9}));
    for (const Schema*& schema : schemas) schema = &PickSchema();
    AimAt(*random_.PickFrom(schemas));
    for (const Schema* schema : schemas) AddAccepted(draft_, *schema, kChainedAttempts);
    if (random_.OneIn(10) || draft_.test.steps.empty()) AddRejected(catalog_.Pick(random_));
    ChooseOutputs();
    if (differentiates_) ChooseLeaves();
    if (draft_.test.dynamic) ChooseGrowth();
    return std::move(draft_.test);
  }

 private:
  void ChooseSettings(const std::vector<std::string>& isas) {
    const int isa = random_.Below(std::ssize(isas));
    if (isa > 0) draft_.test.isa = isas[isa];
    draft_.test.guard_pages = random_.Pick({"", "", "", "", "after", "before"});
    draft_.budget = random_.OneIn(60) ? kLargeBudget : random_.Pick({20, 70, 70, 200, 200, 600, 1800});
    if (draft_.budget == kLargeBudget || random_.OneIn(12)) draft_.test.threads = random_.Pick({2, 3, 4, 7});
    draft_.values = random_.Pick({"\"small\"", "\"small\"", "\"normal\"", "\"normal\"", "\"normal\"", "\"unit\"",
                                  "\"special\"", "\"special\"", "\"spiked\"", "\"spiked\"", "\"level\""});
    // Sums of these are exact, so the reference is seldom needed.
    if (draft_.budget == kLargeBudget && !random_.OneIn(4)) draft_.values = "\"small\"";
    draft_.first_input = {RandomDType(random_), RandomSizes(random_, 2, draft_.budget)};
    draft_.test.dynamic = random_.OneIn(3);
    differentiates_ = random_.OneIn(3);
    if (!differentiates_) return;
    using enum graph::DType;
    draft_.values = random_.Pick({"\"small\"", "\"normal\"", "\"normal\"", "\"unit\""});
    draft_.first_input = {random_.Pick({kF32, kF32, kF32, kF64, kF64, kBF16}), RandomSizes(random_, 2, draft_.budget)};
  }

  // Autograd refuses most `out=` calls.
  const Schema& PickSchema() {
    const Schema* schema = &catalog_.Pick(random_);
    while (differentiates_ && schema->is_out() && !random_.OneIn(10)) schema = &catalog_.Pick(random_);
    return *schema;
  }

  // Starts from a tensor that `schema` takes, so that the ops before it can often feed it.
  void AimAt(const Schema& schema) {
    Draft trial = draft_;
    if (!AddAccepted(trial, schema, 0) || trial.test.inputs.empty()) return;
    const Input& input = trial.test.inputs.front();
    draft_.first_input = {trial.test.memories[input.memory].dtype, input.sizes};
  }

  bool AddAccepted(Draft& draft, const Schema& schema, int chained_attempts) {
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      Draft trial = draft;
      Step step = CallDraw(catalog_, schema, trial, random_, {attempt < chained_attempts, true}).Draw();
      const aten::Inference inference = trial.scope.Infer(step);
      if (inference.verdict != Verdict::kOk || !IsAffordable(trial, inference)) continue;
      const Variable first = trial.scope.NextVariable();
      for (int k = 0; k < std::ssize(inference.results); ++k) step.results.push_back({first.index + k});
      trial.scope.AddStep(step, inference);
      trial.test.steps.push_back(std::move(step));
      draft = std::move(trial);
      return true;
    }
    return false;
  }

  void AddRejected(const Schema& schema) {
    if (IsUnchecked(schema) || draft_.budget == kLargeBudget) return;
    const bool other_dtypes = random_.OneIn(4);
    for (int attempt = 0; attempt < kChainedAttempts; ++attempt) {
      Draft trial = draft_;
      Step step =
          CallDraw(catalog_, schema, trial, random_, {.chained = random_.OneIn(2), .other_dtypes = other_dtypes})
              .Draw();
      if (trial.scope.Infer(step).verdict == Verdict::kOk) continue;
      step.rejected = true;
      step.results = {trial.scope.NextVariable()};
      trial.test.steps.push_back(std::move(step));
      draft_ = std::move(trial);
      return;
    }
  }

  // Most values that nothing uses, and some that something does.
  void ChooseOutputs() {
    TestCase& test = draft_.test;
    for (const Step& step : test.steps) {
      for (Variable result : step.results) {
        const bool is_last = &step == &test.steps.back() && result == step.results.front();
        if (is_last || random_.Below(6) < (IsOperand(test, result) ? 1 : 5)) test.outputs.push_back(result);
      }
    }
  }

  // Most of the floats, but seldom one that a step writes to, which autograd refuses.
  void ChooseLeaves() {
    TestCase& test = draft_.test;
    for (Input& input : test.inputs) {
      const bool is_written = std::ranges::any_of(test.steps, [&](const Step& step) {
        return step.schema->is_in_place() && !Operands(step).empty() && Operands(step).front() == input.variable;
      });
      input.requires_grad = IsFloat(test.memories[input.memory].dtype) && random_.Below(20) < (is_written ? 1 : 17);
    }
  }

  void ChooseGrowth() {
    TestCase& test = draft_.test;
    for (int attempt = 0; attempt < kGrowthAttempts; ++attempt) {
      test.growth.clear();
      for (const Input& input : test.inputs) {
        for (const std::int64_t size : input.sizes) {
          if (size > 1 && test.growth.size() < 2 && random_.OneIn(2)) {
            test.growth[size] =
                size + random_.Pick<std::int64_t>({1, 1, 2, 3, size, std::min<std::int64_t>(2 * size, 17)});
          }
        }
      }
      if (Grown(test)) return;
    }
  }

  const Catalog& catalog_;
  Random random_;
  Draft draft_;
  bool differentiates_ = false;
};

}  // namespace

rc::Gen<std::string> ArbitraryTest(const Catalog& catalog, std::vector<std::string> isas) {
  return [&catalog, isas = std::move(isas)](rc::Random source, int /*size*/) {
    const auto shrink = [](const TestCase& test) { return rc::seq::fromContainer(SmallerCases(test)); };
    return rc::shrinkable::map(rc::shrinkable::shrinkRecur(Generator(catalog, source.next()).Generate(isas), shrink),
                               &ToPython);
  };
}

}  // namespace dynamo::oracle::ops
