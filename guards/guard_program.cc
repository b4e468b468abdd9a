#include "guards/guard_program.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace dynamo::guards {
namespace {

using bridge::Ref;
using bridge::Word;

// A dict that has changed this often between passing calls, such as `kwargs`, is looked into on every call.
constexpr int kChangesOfUnstableDict = 2;

constexpr std::string_view kExpired = "a class or a function that it was compiled for no longer exists";

int32_t Index(SourceId id) { return static_cast<int32_t>(id); }

// 0 if it has none.
uint64_t VersionOf(PyObject* dict) {
  const void* address = bridge::DictVersionAddress(dict);
  return address != nullptr ? Word::At(address).value : 0;
}

}  // namespace

// Builds the sealed program from the values of a pass. A source is *pinned* when the sealed steps so far prove that
// it has the same value as in that pass, which also proves that the value is alive and safe to read.
class GuardProgram::Sealer {
 public:
  Sealer(GuardProgram& program, std::vector<PyObject*> values)
      : program_(program), pinned_(values.size()), watched_(values.size(), Watch::kUndecided) {
    program.sealed_values_ = std::move(values);
    program.sealed_steps_.clear();
    program.words_.clear();
    program.pinned_tensors_.clear();
  }

  void Seal() {
    for (const Step& step : program_.steps_) {
      const bool implied = step.kind == Step::Kind::kLoad ? Pin(step.index) : Implied(program_.checks_[step.index]);
      if (!implied) program_.sealed_steps_.push_back(step);
    }
    program_.sealed_ = true;
  }

 private:
  enum class Watch : uint8_t { kUndecided, kWatched, kUnstable };

  PyObject* Value(SourceId id) const { return program_.sealed_values_[Index(id)]; }
  bool Pinned(SourceId id) const { return pinned_[Index(id)]; }

  void Require(Word word) {
    if (!required_.insert(word.address).second) return;
    std::vector<Step>& steps = program_.sealed_steps_;
    if (steps.empty() || steps.back().kind != Step::Kind::kWords) steps.push_back({Step::Kind::kWords, 0});
    ++steps.back().index;
    program_.words_.push_back(word);
  }

  // Requires the dict to keep its version, unless it has been seen to change. Returns whether it does.
  bool WatchDict(SourceId id) {
    Watch& watch = watched_[Index(id)];
    if (watch != Watch::kUndecided) return watch == Watch::kWatched;
    DictHistory& history = program_.history_[Index(id)];
    const uint64_t version = history.changes < kChangesOfUnstableDict ? VersionOf(Value(id)) : 0;
    history.changes += static_cast<int>(history.version != 0 && history.version != version);
    history.version = version;
    watch = version != 0 && history.changes < kChangesOfUnstableDict ? Watch::kWatched : Watch::kUnstable;
    if (watch == Watch::kUnstable) return false;
    if (Pinned(id)) {
      Require(Word::At(bridge::DictVersionAddress(Value(id))));
    } else {
      program_.sealed_steps_.push_back({Step::Kind::kDictVersion, Index(id)});
    }
    return true;
  }

  bool Pin(int32_t id) { return pinned_[id] = CanPin(id, program_.sources_[id]); }

  bool CanPin(int32_t id, const Source& source) {
    switch (source.kind) {
      case Source::Kind::kConstant:
        return true;
      case Source::Kind::kItem:
        return WatchDict(source.parent);
      case Source::Kind::kElement:
        return Pinned(source.parent) && PyTuple_Check(Value(source.parent));
      case Source::Kind::kPointer:
        return Pinned(source.parent) && source.immutable;
      case Source::Kind::kInstanceDict:
        return Pinned(source.parent) && PinInstanceDict(id, Value(source.parent));
      case Source::Kind::kTypeAttribute: {
        const std::optional<Word> version = bridge::TypeVersion(bridge::AsType(Value(source.parent)));
        if (version) Require(*version);
        return version.has_value();
      }
      default:
        return false;
    }
  }

  // An equal address could be a new dict in a freed one's place. That is harmless: a dict is a dict, and what is
  // read from it depends on its version, which is unique.
  bool PinInstanceDict(int32_t id, PyObject* owner) {
    PyObject** slot = bridge::InstanceDictSlot(owner);
    if (slot == nullptr || !PyDict_CheckExact(program_.sealed_values_[id])) return false;
    Require(Word::At(static_cast<const void*>(slot)));
    return true;
  }

  bool Implied(const Check& check) {
    const auto pinned = [this](SourceId id) { return Pinned(id); };
    if (!check.has_source()) return std::ranges::all_of(check.others, pinned);
    PyObject* const value = Value(check.source);
    if (check.kind == Check::Kind::kLength || check.kind == Check::Kind::kKeys) {
      if (!PyDict_Check(value)) return PyTuple_Check(value) && Pinned(check.source);
      const bool order_unseen = check.kind == Check::Kind::kKeys && PyODict_Check(value) && PyDict_GET_SIZE(value) > 1;
      return !order_unseen && WatchDict(check.source);
    }
    if (!Pinned(check.source)) {
      if (check.kind == Check::Kind::kIs) pinned_[Index(check.source)] = true;
      return false;
    }
    if (check.kind == Check::Kind::kType || check.kind == Check::Kind::kLayout) {
      const bool fixed = PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_IMMUTABLETYPE) != 0 && !PyModule_Check(value);
      if (!fixed) Require(Word::At(static_cast<const void*>(&value->ob_type)));  // `__class__` can be assigned.
    } else if (check.kind == Check::Kind::kTensor) {
      program_.pinned_tensors_.emplace_back(value, check.facts.get());
    }
    return std::ranges::all_of(check.others, pinned);
  }

  GuardProgram& program_;
  std::vector<bool> pinned_;
  std::vector<Watch> watched_;
  absl::flat_hash_set<const char*> required_;
};

GuardProgram::GuardProgram(GuardSet guards, std::vector<SourceId> gathered)
    : sources_(std::move(guards.parts_.sources)),
      conditions_(std::move(guards.parts_.conditions)),
      origins_(std::move(guards.parts_.origins)),
      gathered_(std::move(gathered)),
      history_(sources_.size()) {
  for (Check& check : guards.parts_.checks) {
    (check.kind == Check::Kind::kUsable ? usable_ : checks_).push_back(std::move(check));
  }
  std::vector<bool> scheduled(sources_.size());
  const auto constant = [this](SourceId id) { return sources_[Index(id)].kind == Source::Kind::kConstant; };
  for (int32_t id = 0; id < std::ssize(sources_); ++id) {
    if (sources_[id].kind == Source::Kind::kCall && std::ranges::all_of(sources_[id].arguments, constant)) {
      Schedule(static_cast<SourceId>(id), scheduled);
    }
  }
  for (int32_t i = 0; i < std::ssize(checks_); ++i) {
    Schedule(checks_[i].source, scheduled);
    for (const SourceId other : checks_[i].others) Schedule(other, scheduled);
    steps_.push_back({Step::Kind::kCheck, i});
  }
  for (const SourceId id : gathered_) {
    Schedule(id, scheduled);
    steps_.push_back({Step::Kind::kCheck, static_cast<int32_t>(checks_.size())});
    checks_.push_back({.kind = Check::Kind::kPresent, .source = id});
  }
  weak_ = std::make_unique<WeakConstants>(sources_, checks_);
}

GuardProgram::GuardProgram(const GuardProgram& other)
    : sources_(other.sources_),
      checks_(other.checks_),
      conditions_(other.conditions_),
      origins_(other.origins_),
      gathered_(other.gathered_),
      usable_(other.usable_),
      steps_(other.steps_),
      weak_(std::make_unique<WeakConstants>(sources_, checks_)),
      history_(sources_.size()) {
  if (other.weak_->expired()) weak_->Expire();
}

// Member by member, the old checks would die before the `weak_` that points into them.
GuardProgram& GuardProgram::operator=(GuardProgram other) noexcept {
  const GuardProgram old = std::move(*this);
  std::destroy_at(this);
  return *std::construct_at(this, std::move(other));
}

void GuardProgram::Schedule(SourceId id, std::vector<bool>& scheduled) {
  absl::InlinedVector<SourceId, 16> pending = {id};
  absl::InlinedVector<int32_t, 16> needed;
  while (!pending.empty()) {
    const SourceId next = pending.back();
    pending.pop_back();
    if (next == SourceId::kNone || scheduled[Index(next)]) continue;
    scheduled[Index(next)] = true;
    needed.push_back(Index(next));
    const Source& source = sources_[Index(next)];
    pending.push_back(source.parent);
    pending.insert(pending.end(), source.arguments.begin(), source.arguments.end());
  }
  std::ranges::sort(needed);
  for (const int32_t index : needed) steps_.push_back({Step::Kind::kLoad, index});
}

bool GuardProgram::Load(int32_t id, FrameValues frame, PyObject** values, std::vector<Ref>& owned) const {
  const Source& source = sources_[id];
  if (source.kind != Source::Kind::kCall) {
    PyObject* const parent = source.parent == SourceId::kNone ? Py_None : values[Index(source.parent)];
    if (parent == nullptr) return false;
    values[id] = LoadDirect(source, parent, frame);
    return true;
  }
  absl::InlinedVector<PyObject*, 4> arguments;
  for (const SourceId argument : source.arguments) {
    if (arguments.emplace_back(values[Index(argument)]) == nullptr) return false;
  }
  values[id] = PyObject_Vectorcall(source.object.get(), arguments.data(), arguments.size(), nullptr);
  if (values[id] == nullptr) bridge::DropException();
  owned.push_back(Ref::Steal(values[id]));
  return !weak_->expired();  // The call may have collected garbage.
}

const GuardProgram::Step* GuardProgram::RunAll(FrameValues frame, PyObject** values, std::vector<Ref>& owned) const {
  for (const Step& step : steps_) {
    const bool ok =
        step.kind == Step::Kind::kLoad ? Load(step.index, frame, values, owned) : Holds(checks_[step.index], values);
    if (!ok) return &step;
  }
  return nullptr;
}

GuardProgram::Verdict GuardProgram::RunSealed(FrameValues frame, std::vector<Ref>& owned) {
  PyObject** const values = sealed_values_.data();
  const Word* word = words_.data();
  for (const Step& step : sealed_steps_) {
    switch (step.kind) {
      case Step::Kind::kLoad:
        if (!Load(step.index, frame, values, owned)) return Verdict::kFail;
        break;
      case Step::Kind::kCheck:
        if (!Holds(checks_[step.index], values)) return Verdict::kFail;
        break;
      case Step::Kind::kWords:
        for (const Word* const end = word + step.index; word != end; ++word) {
          if (!word->Holds()) return Verdict::kStale;
        }
        break;
      case Step::Kind::kDictVersion:
        if (VersionOf(values[step.index]) != history_[step.index].version) return Verdict::kStale;
        break;
    }
  }
  for (const auto& [tensor, facts] : pinned_tensors_) {
    if (!facts->Matches(tensor)) return Verdict::kFail;
  }
  return Verdict::kPass;
}

void GuardProgram::Gather(PyObject* const* values, PyObject** out) const {
  for (size_t i = 0; i < gathered_.size(); ++i) out[i] = Py_NewRef(values[Index(gathered_[i])]);
  for (const Check& check : usable_) {
    if (Holds(check, values)) continue;
    for (size_t i = 0; i < gathered_.size(); ++i) {
      if (gathered_[i] == check.source) Py_SETREF(out[i], Py_NewRef(Py_None));
    }
  }
}

bool GuardProgram::Evaluate(FrameValues frame, PyObject** out) {
  for (const auto& [description, condition] : conditions_) {
    if (!condition.holds()) return false;
  }
  if (weak_->expired()) return false;
  std::vector<Ref> owned;
  const bool nested = std::exchange(busy_, true);
  const absl::Cleanup leave = [this, nested] { busy_ = nested && busy_; };
  if (sealed_ && !nested) {
    const Verdict verdict = RunSealed(frame, owned);
    if (verdict == Verdict::kPass) Gather(sealed_values_.data(), out);
    if (verdict != Verdict::kStale) return verdict == Verdict::kPass;
  }
  std::vector<PyObject*> values(sources_.size());
  if (RunAll(frame, values.data(), owned) != nullptr) return false;
  Gather(values.data(), out);
  if (!nested) Sealer(*this, std::move(values)).Seal();
  return true;
}

std::string GuardProgram::ExplainFailure(FrameValues frame) const {
  for (const auto& [description, condition] : conditions_) {
    if (!condition.holds()) return condition.explain();
  }
  if (weak_->expired()) return std::string(kExpired);
  std::vector<Ref> owned;
  std::vector<PyObject*> values(sources_.size());
  const Step* failed = RunAll(frame, values.data(), owned);
  if (failed == nullptr) return {};
  if (failed->kind == Step::Kind::kCheck) return Explain(checks_[failed->index], sources_, values.data());
  return NameOf(sources_, static_cast<SourceId>(failed->index)) + " no longer exists";
}

std::vector<std::string> GuardProgram::ExplainAllFailures(FrameValues frame) const {
  std::vector<std::string> reasons;
  for (const auto& [description, condition] : conditions_) {
    if (!condition.holds()) reasons.push_back(condition.explain());
  }
  std::vector<Ref> owned;
  std::vector<PyObject*> values(sources_.size());
  std::vector<bool> failed(sources_.size());  // Nothing may look into these.
  const auto has_failed = [&failed](SourceId id) { return id != SourceId::kNone && failed[Index(id)]; };
  for (auto step = steps_.begin(); step != steps_.end() && !weak_->expired(); ++step) {
    if (step->kind == Step::Kind::kLoad) {
      const Source& source = sources_[step->index];
      failed[step->index] = has_failed(source.parent) || std::ranges::any_of(source.arguments, has_failed) ||
                            !Load(step->index, frame, values.data(), owned);
      continue;
    }
    const Check& check = checks_[step->index];
    if (has_failed(check.source) || std::ranges::any_of(check.others, has_failed) || Holds(check, values.data()))
      continue;
    reasons.push_back(Explain(check, sources_, values.data()) + OriginOf(check));
    if (check.source != SourceId::kNone) failed[Index(check.source)] = true;
  }
  if (weak_->expired()) reasons.emplace_back(kExpired);
  return reasons;
}

std::string GuardProgram::OriginOf(const Check& check) const {
  if (check.origin < 0) return {};
  return absl::StrCat("  # ", origins_[check.origin].file, ":", origins_[check.origin].line);
}

std::vector<std::string> GuardProgram::Describe() const {
  std::vector<std::string> lines;
  lines.reserve(conditions_.size() + checks_.size());
  for (const auto& [description, condition] : conditions_) lines.push_back(description);
  for (const Check& check : std::span(checks_).first(checks_.size() - gathered_.size())) {
    lines.push_back(guards::Describe(check, sources_));
  }
  return lines;
}

std::vector<std::string> GuardProgram::DescribeWithOrigins() const {
  std::vector<std::string> lines = Describe();
  for (size_t i = conditions_.size(); i < lines.size(); ++i) {
    lines[i] += OriginOf(checks_[i - conditions_.size()]);
  }
  return lines;
}

}  // namespace dynamo::guards
