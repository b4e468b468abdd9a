#include "runtime/cache.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "bridge/python/frame_hook.h"
#include "runtime/skip_rules.h"

namespace dynamo::runtime {
namespace {

int next_frame_id = 0;

absl::flat_hash_set<CodeState*>& LiveStates() {
  static auto* const states = new absl::flat_hash_set<CodeState*>;
  return *states;
}

bool AreEqual(const bridge::Ref& a, const bridge::Ref& b) {
  if (a.get() == b.get() || !a || !b) return a.get() == b.get();
  const int equal = PyObject_RichCompareBool(a.get(), b.get(), Py_EQ);
  if (equal < 0) bridge::DropException();
  return equal > 0;
}

}  // namespace

bool CacheEntry::Serves(const CompileOptions& wanted) const {
  return options.fullgraph == wanted.fullgraph && AreEqual(options.backend, wanted.backend) &&
         AreEqual(options.backend_keywords, wanted.backend_keywords);
}

CodeState::CodeState(PyCodeObject* code) : skipped(IsLibraryCode(code)), code_(code) {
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
  // Destroying an entry can free other code objects, so the entries die only after the walk.
  std::vector<std::vector<std::shared_ptr<CacheEntry>>> dropped;
  for (CodeState* state : LiveStates()) {
    state->last_id_.reset();
    state->interrupted = false;
    for (const std::unique_ptr<Site>& site : state->sites_) {
      dropped.push_back(std::exchange(site->entries, {}));
      site->numbers = {};
      site->compilations = 0;
      site->warned_of_limit = false;
    }
  }
  next_frame_id = 0;
}

Site& CodeState::SiteAt(const bytecode::ResumePoint& point) {
  const auto found = std::ranges::find_if(sites_, [&point](const auto& site) { return site->point == point; });
  return found != sites_.end() ? **found : *sites_.emplace_back(std::make_unique<Site>(Site{.point = point}));
}

callbacks::CompileId CodeState::NextCompileId() {
  last_id_ = last_id_ ? callbacks::CompileId{last_id_->frame_id, last_id_->frame_compile_id + 1}
                      : callbacks::CompileId{next_frame_id++, 0};
  return *last_id_;
}

std::string DescribeCode(const PyCodeObject& code) {
  return absl::StrCat(bridge::Str(code.co_name), " (", bridge::Str(code.co_filename), ":", code.co_firstlineno, ")");
}

}  // namespace dynamo::runtime
