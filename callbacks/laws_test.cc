// Start and end callbacks stay paired, however compilations nest and fail.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "callbacks/callback_handler.h"

namespace dynamo::callbacks {
namespace {

int Below(int count) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, count)); }

class FunctionCallback final : public Callback {
 public:
  explicit FunctionCallback(std::function<absl::Status()> run) : run_(std::move(run)) {}
  absl::Status Run(const CallbackArgs& /*args*/) override { return run_(); }

 private:
  std::function<absl::Status()> run_;
};

class IdleHost final : public CallbackHost {
 public:
  absl::Status Run(Phase /*phase*/, const CallbackArgs& /*args*/) override { return absl::OkStatus(); }
  void Clear() override {}
  void Block(absl::FunctionRef<void()> wait) override { wait(); }
};

struct Thrown {};

// Compilations and callbacks that, as the choices say, compile in turn and then succeed, fail or throw.
class Script {
 public:
  Script() {
    for (int count = Below(60); count > 0; --count) choices_ += static_cast<char>(Below(6));
    if (Below(2) == 0) handler_.SetHost(std::make_shared<IdleHost>());
    for (const Phase phase : {Phase::kStart, Phase::kEnd}) {
      handler_.Register(phase, std::make_shared<FunctionCallback>([this, phase] { return Note(phase); }));
      handler_.Register(phase, std::make_shared<FunctionCallback>([this] { return NestAndMaybeFail(); }));
    }
  }

  void CheckEachCompilation() {
    while (!choices_.empty()) {
      const int before = starts_;
      Compile();
      RC_ASSERT(starts_ > before && starts_ == ends_ && !misplaced_);
    }
    RC_ASSERT(handler_.Clear().ok());
  }

 private:
  int Next() {
    if (choices_.empty()) return 5;
    const int choice = static_cast<unsigned char>(choices_.back());
    choices_.pop_back();
    return choice;
  }

  absl::Status Note(Phase phase) {
    misplaced_ |= starts_ - ends_ != (phase == Phase::kStart ? 0 : 1) || running_ > 0;
    ++(phase == Phase::kStart ? starts_ : ends_);
    return absl::OkStatus();
  }

  absl::Status NestAndMaybeFail() {
    while (Next() < 2) Compile();
    return Next() < 2 ? absl::InternalError("failed") : absl::OkStatus();
  }

  absl::Status Body() {
    misplaced_ |= starts_ != ends_ + 1;
    ++running_;
    absl::Status status = NestAndMaybeFail();
    --running_;
    if (Next() == 0) throw Thrown();
    return status;
  }

  void Compile() {
    try {
      handler_.RunCompilation({}, [this] { return Body(); }).IgnoreError();
    } catch (const Thrown&) {
      return;
    }
  }

  CallbackHandler handler_;
  std::string choices_;
  int starts_ = 0;
  int ends_ = 0;
  int running_ = 0;
  bool misplaced_ = false;
};

RC_GTEST_PROP(CallbackHandler, StartsAndEndsAlternateAroundEveryCompilation, ()) { Script().CheckEachCompilation(); }

}  // namespace
}  // namespace dynamo::callbacks
