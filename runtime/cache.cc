#include "runtime/cache.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "bridge/python/frame_hook.h"
#include "runtime/skip_rules.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

int next_frame_id = 0;

absl::flat_hash_set<CodeState*>& LiveStates() {
  static auto* const states = new absl::flat_hash_set<CodeState*>;
  return *states;
}

bool AreEqual(const Ref& a, const Ref& b) {
  if (a.get() == b.get() || !a || !b) return a.get() == b.get();
  const int equal = PyObject_RichCompareBool(a.get(), b.get(), Py_EQ);
  if (equal < 0) bridge::DropException();
  return equal > 0;
}

Ref Referent(const Ref& weak) {
  PyObject* object = weak ? bridge::Referent(weak.get()) : Py_None;
  return object == Py_None ? Ref() : Ref::Borrow(object);
}

}  // namespace

bool CacheEntry::Serves(const CompileOptions& wanted) const {
  const bool whole = options.fullgraph || (!eager && break_site == nullptr);
  if (wanted.fullgraph ? !whole : needs_fullgraph || (eager && options.fullgraph)) return false;
  if (serves_any_backend) return true;
  // Whoever drops guards gets stale results, but no one else.
  if (options.guard_filter && !AreEqual(options.guard_filter, wanted.guard_filter)) return false;
  return options.region == wanted.region && options.cuda_graphs == wanted.cuda_graphs &&
         options.freezing == wanted.freezing && options.autotune == wanted.autotune &&
         !options.verifier == !wanted.verifier && AreEqual(options.backend, wanted.backend) &&
         AreEqual(options.backend_keywords, wanted.backend_keywords);
}

Ref GlobalsOf(const CacheEntry& entry) {
  if (const Ref function = Referent(entry.function)) return Ref::Borrow(PyFunction_GET_GLOBALS(function.get()));
  const Ref module = Referent(entry.module_of_function);
  return module ? Ref::Borrow(PyModule_GetDict(module.get())) : Ref();
}

void AddEntry(Site& site, std::shared_ptr<CacheEntry> entry) {
  site.entries.insert(site.entries.begin(), std::move(entry));
}

void RemoveEntry(Site& site, const CacheEntry& entry) {
  const auto found = std::ranges::find(site.entries, &entry, &std::shared_ptr<CacheEntry>::get);
  if (found == site.entries.end()) return;
  const std::shared_ptr<CacheEntry> dying = std::move(*found);  // Its death may run code that looks at the list.
  site.entries.erase(found);
}

CodeState::CodeState(PyCodeObject* code) : skip_reason(WhySkipped(code)), is_ours(IsOwnCode(code)), code_(code) {
  sites_.push_back(std::make_unique<Site>());
  LiveStates().insert(this);
}

CodeState::~CodeState() { LiveStates().erase(this); }

CodeState* CodeState::Of(PyCodeObject* code) {
  static const bridge::CodeSlot slot([](void* state) { delete static_cast<CodeState*>(state); });
  if (void* known = slot.Get(code)) return static_cast<CodeState*>(known);
  std::unique_ptr<CodeState> state(new CodeState(code));
  if (slot.Set(code, state.get())) return state.release();
  bridge::DropException();
  return nullptr;
}

std::vector<CodeState*> CodeState::All() { return {LiveStates().begin(), LiveStates().end()}; }

void CodeState::ResetAll() {
  // Destroying an entry can free other code objects, so they are all held during the walk.
  const std::vector<CodeState*> states = All();
  std::vector<Ref> held;
  held.reserve(states.size());
  for (const CodeState* state : states) held.push_back(Ref::Borrow(reinterpret_cast<PyObject*>(state->code_)));
  for (const CodeState* state : states) {
    for (const std::unique_ptr<Site>& site : state->sites_) site->last_id.reset();
  }
  next_frame_id = 0;
  for (CodeState* state : states) state->Reset();
}

void CodeState::Reset() {
  // These die last, since that may run any code.
  std::vector<std::vector<std::shared_ptr<CacheEntry>>> dropped;
  const Ref old_state = std::exchange(frame_state, {});
  interrupted = skipped_by_callback = skip_logged = false;
  for (const std::unique_ptr<Site>& site : sites_) {
    dropped.push_back(std::exchange(site->entries, {}));
    site->numbers = {};
    site->compilations = 0;
    site->warned_of_limit = site->seen = false;
  }
}

Site& CodeState::SiteAt(const bytecode::ResumePoint& point) {
  const auto found = std::ranges::find_if(sites_, [&point](const auto& site) { return site->point == point; });
  return found != sites_.end() ? **found : *sites_.emplace_back(std::make_unique<Site>(Site{.point = point}));
}

callbacks::CompileId CodeState::NextCompileId(Site& site) {
  site.last_id = site.last_id ? callbacks::CompileId{site.last_id->frame_id, site.last_id->frame_compile_id + 1}
                              : callbacks::CompileId{next_frame_id++, 0};
  return *site.last_id;
}

std::vector<std::string> ValueNames(const CodeState& code, const Site& site) {
  const PyCodeObject& object = *code.code();
  const int free_start = object.co_nlocalsplus - object.co_nfreevars;
  const int count = site.point ? free_start : bridge::ParameterCount(object);
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) {
    if (!site.point || !site.point->null_slots[i])
      names.push_back(bridge::Str(PyTuple_GET_ITEM(object.co_localsplusnames, i)));
  }
  for (size_t i = 0; site.point && i < site.point->null_stack.size(); ++i) {
    if (!site.point->null_stack[i]) names.push_back(absl::StrCat("<stack ", i, ">"));
  }
  return names;
}

std::string DescribeCode(const PyCodeObject& code) {
  return absl::StrCat(bridge::Str(code.co_name), " (", bridge::Str(code.co_filename), ":", code.co_firstlineno, ")");
}

}  // namespace dynamo::runtime
