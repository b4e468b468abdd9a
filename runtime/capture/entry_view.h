#pragma once

#include <memory>

#include "bridge/python/ref.h"
#include "runtime/cache.h"

namespace dynamo::runtime {

// A cache entry as Python holds it. It stays valid after the entry has left the cache.
struct EntryView {
  bridge::Ref code;  // It keeps the site alive.
  Site* site = nullptr;
  std::shared_ptr<CacheEntry> entry;
};

}  // namespace dynamo::runtime
