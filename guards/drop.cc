// GuardSet::Drop(): removing checks without making any load unsafe.
#include <algorithm>
#include <optional>

#include "guards/guard_set.h"

namespace dynamo::guards {
namespace {

// How much of a source's type the rest of a program relies on.
enum class Reliance : uint8_t { kNothing, kLayout, kExactType };

std::vector<bool> Mask(std::span<const size_t> positions, size_t size) {
  std::vector<bool> mask(size);
  for (const size_t position : positions) mask[position] = true;
  return mask;
}

// By source; empty for one that is not loaded at all.
class Reliances {
 public:
  explicit Reliances(size_t source_count) : reliances_(source_count) {}

  std::optional<Reliance> Of(SourceId id) const { return reliances_[static_cast<size_t>(id)]; }

  void Add(SourceId id, Reliance reliance) {
    if (id == SourceId::kNone) return;
    reliances_[static_cast<size_t>(id)] = std::max(Of(id).value_or(reliance), reliance);
  }

  void AddFor(const Check& check) {
    const bool looks_inside =
        check.kind == Check::Kind::kLength || check.kind == Check::Kind::kKeys || check.kind == Check::Kind::kLayout;
    Add(check.source, check.kind == Check::Kind::kTensor ? Reliance::kExactType
                      : looks_inside                     ? Reliance::kLayout
                                                         : Reliance::kNothing);
    for (const SourceId other : check.others) Add(other, Reliance::kNothing);
  }

  // A call needs exact types, since it would run a subclass's Python code.
  void AddParents(std::span<const Source> sources) {
    for (size_t id = sources.size(); id-- > 0;) {
      if (!reliances_[id]) continue;
      const Source& source = sources[id];
      Add(source.parent, source.kind == Source::Kind::kInstanceDict ? Reliance::kNothing : Reliance::kLayout);
      for (const SourceId argument : source.arguments) Add(argument, Reliance::kExactType);
    }
  }

 private:
  std::vector<std::optional<Reliance>> reliances_;
};

// The type that `check` proves its source to have, or null.
PyObject* ProvenType(const Check& check) {
  if (check.kind == Check::Kind::kType) return check.expected.get();
  const bool fixes_value = check.kind == Check::Kind::kIs || check.kind == Check::Kind::kEquals;
  return fixes_value ? bridge::AsObject(Py_TYPE(check.expected.get())) : nullptr;
}

// What must stay of a dropped check, given what relies on its source.
std::optional<Check> Residue(const Check& check, Reliance reliance) {
  if (reliance == Reliance::kNothing) return std::nullopt;
  PyObject* type = ProvenType(check);
  if (type == nullptr) return std::nullopt;
  return Check{.kind = reliance == Reliance::kLayout ? Check::Kind::kLayout : Check::Kind::kType,
               .source = check.source,
               .expected = bridge::Ref::Borrow(type),
               .origin = check.origin};
}

}  // namespace

void GuardSet::Drop(std::span<const size_t> checks, std::span<const size_t> conditions,
                    std::span<const SourceId> gathered, std::span<const SourceId> graph_inputs) {
  const std::vector<bool> dropped_conditions = Mask(conditions, parts_.conditions.size());
  for (auto i = std::ssize(dropped_conditions); i-- > 0;) {
    if (dropped_conditions[i]) parts_.conditions.erase(parts_.conditions.begin() + i);
  }

  std::vector<bool> dropped = Mask(checks, parts_.checks.size());
  for (size_t i = 0; i < dropped.size(); ++i) dropped[i] = dropped[i] && parts_.checks[i].kind != Check::Kind::kSizes;
  const absl::flat_hash_set<SourceId> inputs(graph_inputs.begin(), graph_inputs.end());
  Reliances reliances(parts_.sources.size());
  for (const SourceId id : gathered) reliances.Add(id, inputs.contains(id) ? Reliance::kNothing : Reliance::kLayout);
  for (size_t i = 0; i < dropped.size(); ++i) {
    if (!dropped[i]) reliances.AddFor(parts_.checks[i]);
  }
  reliances.AddParents(parts_.sources);

  absl::flat_hash_map<SourceId, bridge::Ref> types;
  std::vector<Check> kept;
  for (size_t i = 0; i < dropped.size(); ++i) {
    Check& check = parts_.checks[i];
    if (PyObject* type = ProvenType(check)) types[check.source] = bridge::Ref::Borrow(type);
    if (!dropped[i]) {
      kept.push_back(std::move(check));
    } else if (check.kind == Check::Kind::kTensor && inputs.contains(check.source)) {
      check.kind = Check::Kind::kUsable;
      check.expected = types[check.source];
      kept.push_back(std::move(check));
    } else if (check.source != SourceId::kNone) {
      std::optional<Check> residue = Residue(check, reliances.Of(check.source).value_or(Reliance::kNothing));
      if (residue) kept.push_back(*std::move(residue));
    }
  }
  parts_.checks = std::move(kept);
}

}  // namespace dynamo::guards
