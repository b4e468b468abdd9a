// A source of random choices that gives the same sequence for a seed on every platform.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <utility>

namespace dynamo::oracle {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  // SplitMix64.
  std::uint64_t Bits() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  // From 0 to `count - 1`, or 0 if there is no such number.
  int Below(std::int64_t count) { return count <= 0 ? 0 : static_cast<int>(Bits() % count); }
  int Between(int low, int high) { return low + Below(high - low + 1); }
  bool OneIn(int count) { return Below(count) == 0; }
  // In [-1, 1).
  double Signed() { return static_cast<double>(static_cast<std::int64_t>(Bits())) * 0x1p-63; }

  template <typename T>
  T Pick(std::initializer_list<T> items) {
    return PickFrom(items);
  }
  template <typename Items>
  auto PickFrom(const Items& items) {
    return std::begin(items)[Below(std::ssize(items))];
  }
  template <typename Items>
  void Shuffle(Items& items) {
    for (auto i = std::ssize(items); i > 1; --i) std::swap(items[i - 1], items[Below(i)]);
  }

 private:
  std::uint64_t state_;
};

}  // namespace dynamo::oracle
