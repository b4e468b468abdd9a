// DictVersionAddress() of layout.h. Up to 3.12 CPython keeps the number; later we do, from what a watcher hears.
#include <deque>
#include <unordered_map>
#include <vector>

#include "bridge/python/layout.h"

namespace dynamo::bridge {

#if PY_MINOR_VERSION <= 12

const void* DictVersionAddress(PyObject* dict) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return &reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#pragma GCC diagnostic pop
}

#else

namespace {

// Guards keep the addresses of versions, so the word of a dict that has died is reused, and never freed.
struct Versions {
  std::unordered_map<PyObject*, uint64_t*> by_dict;
  std::deque<uint64_t> words;
  std::vector<uint64_t*> unused;
  uint64_t latest = 0;
};

Versions& TheVersions() {
  static auto* const versions = new Versions;
  return *versions;
}

int NoteChange(PyDict_WatchEvent event, PyObject* dict, PyObject* /*key*/, PyObject* /*value*/) {
  Versions& versions = TheVersions();
  const auto found = versions.by_dict.find(dict);
  if (found == versions.by_dict.end()) return 0;
  *found->second = ++versions.latest;
  if (event == PyDict_EVENT_DEALLOCATED) {
    versions.unused.push_back(found->second);
    versions.by_dict.erase(found);
  }
  return 0;
}

// An instance's dict may show values that the instance itself holds, and some stores to those reach no watcher. Taking
// the last item out gives the dict a table of its own.
bool OwnValues(PyObject* dict) {
  if (reinterpret_cast<PyDictObject*>(dict)->ma_values == nullptr) return true;
  const bool was_empty = PyDict_GET_SIZE(dict) == 0;
  if (was_empty && PyDict_SetItem(dict, Py_None, Py_None) < 0) return false;
  const Ref last = CallMethod(AsObject(&PyDict_Type), "popitem", {dict});
  return last &&
         (was_empty || PyDict_SetItem(dict, PyTuple_GET_ITEM(last.get(), 0), PyTuple_GET_ITEM(last.get(), 1)) == 0);
}

}  // namespace

const void* DictVersionAddress(PyObject* dict) {
  Versions& versions = TheVersions();
  if (const auto found = versions.by_dict.find(dict); found != versions.by_dict.end()) return found->second;
  static const int watcher = PyDict_AddWatcher(NoteChange);
  if (watcher < 0 || !OwnValues(dict) || PyDict_Watch(watcher, dict) < 0) {
    DropException();
    return nullptr;
  }
  if (versions.unused.empty()) versions.unused.push_back(&versions.words.emplace_back());
  uint64_t* word = versions.unused.back();
  versions.unused.pop_back();
  *word = ++versions.latest;
  return versions.by_dict[dict] = word;
}

#endif

}  // namespace dynamo::bridge
