#include "tracer/model/exception_groups.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/iteration.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using Matcher = absl::FunctionRef<Maybe<bool>(Value)>;

bool IsGroup(Tracer& t, Value value) { return IsA(t, value, ExceptionGroupType()); }

Maybe<std::vector<Ref>> MembersOf(Tracer& t, Value group) {
  std::vector<Ref> members = CD_TRY(Collect(t, CD_TRY(GetAttr(t, group, CD_NAME("exceptions")))));
  for (Ref& member : members) member = CD_TRY(Force(t, member));
  return members;
}

// A group like `group`, of other members. Its `owner` is the group that the splitting began with.
Ref Derive(Tracer& t, Value group, const std::vector<Ref>& members) {
  if (members.empty()) return None();
  Ref part =
      CD_TRY(Force(t, CD_TRY(Call(t, CD_TRY(GetAttr(t, group, CD_NAME("derive"))), {CD_TRY(NewList(members))}))));
  if (!IsGroup(t, part)) return BadCall(t);
  const Object& whole = *AsObject(group);
  PyObject* payload = CD_TRY(Payload(t, *AsObject(part)));
  PyException_SetContext(payload, PyException_GetContext(whole.payload.get()));
  PyException_SetCause(payload, PyException_GetCause(whole.payload.get()));
  AsObject(part)->raised = whole.raised;
  AsObject(part)->owner = whole.owner ? whole.owner : Own(group);
  if (const Ref notes = CD_TRY(FindAttr(t, group, CD_NAME("__notes__")))) {
    CD_TRY(SetAttr(t, part, CD_NAME("__notes__"), CD_TRY(NewList(CD_TRY(Collect(t, notes))))));
  }
  return part;
}

Maybe<SplitGroup> SplitBy(Tracer& t, Value exception, Matcher matches) {
  if (CD_TRY(matches(exception))) return SplitGroup{Own(exception), None()};
  if (!IsGroup(t, exception)) return SplitGroup{None(), Own(exception)};
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  std::vector<Ref> taken;
  std::vector<Ref> left;
  for (const Ref& member : CD_TRY(MembersOf(t, exception))) {
    SplitGroup parts = CD_TRY(SplitBy(t, member, matches));
    if (parts.match.get() != Py_None) taken.push_back(std::move(parts.match));
    if (parts.rest.get() != Py_None) left.push_back(std::move(parts.rest));
  }
  Ref match = CD_TRY(Derive(t, exception, taken));
  return SplitGroup{std::move(match), CD_TRY(Derive(t, exception, left))};
}

Done CollectLeaves(Tracer& t, Value exception, std::vector<Ref>& leaves) {
  if (!IsGroup(t, exception)) {
    leaves.push_back(Own(exception));
    return kDone;
  }
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  for (const Ref& member : CD_TRY(MembersOf(t, exception))) CD_TRY(CollectLeaves(t, member, leaves));
  return kDone;
}

Ref Wrap(Tracer& t, const std::vector<Ref>& members) {
  return Force(t, CD_TRY(NewGroupPayload(t, CD_NAME(""), CD_TRY(bridge::NewTuple(members)))));
}

}  // namespace

Ref NewGroupPayload(Tracer& t, Value message, Value members) {
  std::vector<Ref> payloads = CD_TRY(Collect(t, members));
  for (Ref& member : payloads) member = CD_TRY(Unwrap(t, member));
  const Ref sequence = IsA(t, members, &PyList_Type) ? CD_TRY(NewList(payloads)) : CD_TRY(bridge::NewTuple(payloads));
  Ref payload = bridge::Call(PyExc_BaseExceptionGroup, {CD_TRY(Unwrap(t, message)).get(), sequence.get()});
  if (!payload) return t.Break(Reason::kRaises, bridge::TakeExceptionText());
  PyException_SetArgs(payload.get(), CD_TRY(bridge::NewTuple({message, members})).get());  // They show in its `repr`.
  return payload;
}

Maybe<SplitGroup> Split(Tracer& t, Value group, Value condition) {
  const bool is_pattern = CD_TRY(AsClass(t, condition)) != nullptr || IsA(t, condition, &PyTuple_Type);
  return SplitBy(t, CD_TRY(Force(t, group)), [&](Value exception) -> Maybe<bool> {
    return is_pattern ? Matches(t, exception, condition) : Truth(t, CD_TRY(Call(t, condition, {exception})));
  });
}

Maybe<SplitGroup> MatchClause(Tracer& t, Value exception, Value pattern) {
  for (const Ref& item : IsA(t, pattern, &PyTuple_Type) ? CD_TRY(Collect(t, pattern)) : std::vector{Own(pattern)}) {
    PyTypeObject* type = CD_TRY(AsClass(t, item));
    if (type == nullptr || IsSubtype(t, type, ExceptionGroupType())) return BadCall(t);
  }
  if (IsNone(t, exception)) return SplitGroup{None(), None()};
  if (IsGroup(t, exception)) return Split(t, exception, pattern);
  if (!CD_TRY(Matches(t, exception, pattern))) return SplitGroup{None(), Own(exception)};
  return SplitGroup{CD_TRY(Wrap(t, {Own(exception)})), None()};
}

Ref MergeOutcomes(Tracer& t, Value original, const std::vector<Ref>& outcomes) {
  if (!IsGroup(t, original)) return outcomes.empty() ? None() : outcomes.front();
  std::vector<Ref> raised;
  std::vector<Ref> unhandled;
  for (const Ref& outcome : outcomes) {
    if (outcome.get() == Py_None) continue;
    if (outcome.get() == original || AsObject(outcome)->owner.get() == original) {
      CD_TRY(CollectLeaves(t, outcome, unhandled));
    } else {
      raised.push_back(outcome);
    }
  }
  const auto is_unhandled = [&](PyObject* leaf) {
    return Maybe<bool>(std::ranges::count(unhandled, leaf, &Ref::get) > 0);
  };
  Ref rest = CD_TRY(SplitBy(t, original, is_unhandled)).match;
  if (rest.get() != Py_None || raised.empty()) raised.push_back(std::move(rest));
  return raised.size() == 1 ? raised.front() : Wrap(t, raised);
}

}  // namespace dynamo::tracer
