// Gives each of a schedule's buffers an address.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codegen/fusion/schedule.h"
#include "codegen/plan/arena.h"

namespace dynamo::codegen {

struct Address {
  enum class Space : uint8_t { kArena, kInput, kOutput };

  Space space = Space::kArena;
  int index = 0;           // Of the input, the output or the temporary.
  graph::Size offset = 0;  // In bytes, from the start of that.
};

// An intermediate buffer, which is live from launch `first` to launch `last`, both included.
struct Temporary {
  graph::Size bytes = 0;
  int first = 0;
  int last = 0;
};

// Where they lie when the symbols have the values `sizes`.
ArenaLayout LayOutArena(std::span<const Temporary> temporaries, std::span<const int64_t> sizes);

// A temporary is live from the first step that touches it to the last.
class Placement {
 public:
  explicit Placement(const Schedule& schedule);

  const std::vector<Temporary>& temporaries() const { return temporaries_; }
  std::vector<Address> Addresses(const Step& step) const;

 private:
  std::vector<Address> starts_;  // By buffer.
  std::vector<Temporary> temporaries_;
};

}  // namespace dynamo::codegen
