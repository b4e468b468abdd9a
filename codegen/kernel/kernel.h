// The kernel IR: a loop nest over explicit vectors, in SSA form, as one flat list.
//
// A kernel does `task_count` independent tasks. One call runs a range of them, reads and writes the buffers it is
// handed, and returns a status. Write kernels with Builder.
//
// On a GPU a task is a block of `threads` threads, each of which runs the kernel once. Scratch is the block's shared
// memory, a vector is some registers of one thread, and a failed check is a device assert.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "graph/dtype.h"
#include "graph/scalar.h"
#include "graph/size.h"

namespace dynamo::codegen::kernel {

using graph::DType;
using graph::ScalarOp;

inline constexpr int64_t kScratchAlignment = 64;
inline constexpr int kMaxLanes = 64;
inline constexpr int kWarpSize = 32;
// A kernel with symbolic sizes finds their values, an array of int64, in the entry before its first buffer.
inline constexpr int kSizesBuffer = -1;

// A scalar (one lane), a vector, or a pointer to elements of `dtype`. An index is a scalar int64; a mask is a bool.
struct Type {
  DType dtype = DType::kI64;
  bool is_pointer = false;
  int16_t lanes = 1;

  friend bool operator==(const Type&, const Type&) = default;
};

// The position of the instruction that defines a value.
using ValueId = int32_t;

enum class Access : uint8_t { kRead, kWrite };  // A kWrite buffer may also be read.

// Comments give (operands), then what `immediate` and `list` hold. A mask in brackets may be left out.
enum class Opcode : uint8_t {
  kConstant,   // (); the bits of each lane.
  kIota,       // ()
  kBuffer,     // (); its number, and [Access].
  kScratch,    // (); its offset in bytes.
  kStack,      // (); its number of elements.
  kTable,      // (); unused, and the entries.
  kTaskBegin,  // ()
  kTaskEnd,    // ()
  kThread,     // ()

  kApply,     // (operands...); the ScalarOp. A kSelect may have a scalar condition, and choose between pointers.
  kFma,       // (a, b, c), all floats.
  kBitcast,   // (value)
  kOffset,    // (pointer, index)
  kSplat,     // (scalar)
  kShuffle,   // (a, b); unused, and the lanes to take.
  kExchange,  // (scalar); the bits in which the other thread's number differs.

  kLoad,       // (pointer, [mask])
  kGather,     // (pointer, offsets, [mask])
  kStore,      // (pointer, value, [mask])
  kScatter,    // (pointer, offsets, value, [mask])
  kAtomicAdd,  // (pointer, scalar)
  kBarrier,    // ()
  kPrefetch,   // (pointer); the cache level.
  kCheck,      // (scalar condition); the status to return if it is false.

  kLoop,     // (begin, end, initial carried values...); the step. Defines the loop's index.
  kCarried,  // (); its position. Directly follows its kLoop.
  kEndLoop,  // (next carried values...)
  kIf,       // (scalar condition)
  kElse,     // (results of the first branch...)
  kEndIf,    // (results of the second branch...)
  kResult,   // (); its position. Directly follows a kEndLoop or kEndIf.
};

struct Instruction {
  Opcode opcode = Opcode::kConstant;
  Type type;  // Of the value it defines, if it defines one.
  absl::InlinedVector<ValueId, 3> operands;
  int64_t immediate = 0;
  std::vector<int64_t> list;

  ScalarOp scalar_op() const { return static_cast<ScalarOp>(immediate); }
  graph::Scalar constant() const { return graph::Scalar::FromBits(static_cast<uint64_t>(immediate), type.dtype); }

  friend bool operator==(const Instruction&, const Instruction&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Instruction& self) {
    return H::combine(std::move(state), self.opcode, self.type.dtype, self.type.lanes, self.operands, self.immediate,
                      self.list);
  }
};

// A plain value. Equality is structural: two kernels built by the same steps are equal, and hash alike.
struct Kernel {
  std::vector<Instruction> instructions;
  int buffer_count = 0;
  graph::Size task_count = 1;
  graph::Size scratch_bytes = 0;  // For each running thread; a multiple of kScratchAlignment.
  int threads = 1;                // Of each task.

  // Whether a call can return a status other than 0.
  bool CanFail() const;

  friend bool operator==(const Kernel&, const Kernel&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Kernel& self) {
    return H::combine(std::move(state), self.instructions, self.task_count);
  }
};

// One line per instruction, indented by nesting.
std::string ToString(const Kernel& kernel);
std::string ToString(Type type);

}  // namespace dynamo::codegen::kernel
