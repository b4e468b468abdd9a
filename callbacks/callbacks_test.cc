#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <latch>
#include <stdexcept>
#include <thread>
#include <utility>

#include "callbacks/callback_handler.h"
#include "callbacks/compile_id.h"
#include "callbacks/metrics.h"

namespace dynamo::callbacks {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class FunctionCallback : public Callback {
 public:
  explicit FunctionCallback(std::function<absl::Status(const CallbackArgs&)> run) : run_(std::move(run)) {}
  absl::Status Run(const CallbackArgs& args) override { return run_(args); }

 private:
  std::function<absl::Status(const CallbackArgs&)> run_;
};

class CallbackHandlerTest : public testing::Test {
 protected:
  // Registers a callback that logs its name and the compile id, and returns `result`.
  std::shared_ptr<Callback> Add(Phase phase, const std::string& name, const absl::Status& result = absl::OkStatus()) {
    auto callback = std::make_shared<FunctionCallback>([=, this](const CallbackArgs& args) {
      log_.push_back(name + " " + args.compile_id);
      return result;
    });
    handler_.Register(phase, callback);
    return callback;
  }

  absl::Status Compile(const std::string& id, const absl::Status& result = absl::OkStatus()) {
    return handler_.RunCompilation({.compile_id = id}, [&] {
      log_.push_back("compile " + id);
      return result;
    });
  }

  CallbackHandler handler_;
  std::vector<std::string> log_;
};

TEST_F(CallbackHandlerTest, RunsCallbacksInOrderAroundTheCompilation) {
  Add(Phase::kEnd, "end");
  Add(Phase::kStart, "first");
  Add(Phase::kStart, "second");
  EXPECT_TRUE(Compile("0/0").ok());
  EXPECT_THAT(log_, ElementsAre("first 0/0", "second 0/0", "compile 0/0", "end 0/0"));
}

TEST_F(CallbackHandlerTest, EndsAfterAFailedCompilationAndReportsTheFirstFailure) {
  Add(Phase::kEnd, "end", absl::InternalError("end"));
  EXPECT_EQ(Compile("0/0", absl::InternalError("compile")).message(), "compile");
  EXPECT_EQ(Compile("0/1").message(), "end");
  EXPECT_THAT(log_, ElementsAre("compile 0/0", "end 0/0", "compile 0/1", "end 0/1"));
}

TEST_F(CallbackHandlerTest, AFailedStartCallbackSkipsAllButTheEndCallbacks) {
  Add(Phase::kStart, "first", absl::InternalError("first"));
  Add(Phase::kStart, "second");
  Add(Phase::kEnd, "end");
  EXPECT_EQ(Compile("0/0").message(), "first");
  EXPECT_THAT(log_, ElementsAre("first 0/0", "end 0/0"));
}

TEST_F(CallbackHandlerTest, EndsAfterAnException) {
  Add(Phase::kEnd, "end");
  const auto compile = []() -> absl::Status { throw std::runtime_error("compile"); };
  EXPECT_THROW(handler_.RunCompilation({.compile_id = "0/0"}, compile).IgnoreError(), std::runtime_error);
  EXPECT_THAT(log_, ElementsAre("end 0/0"));
  EXPECT_TRUE(absl::IsFailedPrecondition(handler_.EndCompilation({})));
}

TEST_F(CallbackHandlerTest, NestedCompilationsShareOnePair) {
  Add(Phase::kStart, "start");
  Add(Phase::kEnd, "end");
  EXPECT_TRUE(handler_.RunCompilation({.compile_id = "0/0"}, [&] { return Compile("1/0"); }).ok());
  EXPECT_THAT(log_, ElementsAre("start 0/0", "compile 1/0", "end 0/0"));
}

TEST_F(CallbackHandlerTest, OverlappingThreadsShareOnePair) {
  Add(Phase::kStart, "start");
  Add(Phase::kEnd, "end");
  constexpr int kThreads = 8;
  std::latch all_compiling(kThreads);
  const auto compile = [&] {
    all_compiling.arrive_and_wait();
    return absl::OkStatus();
  };
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) {
    thread = std::thread([&] { EXPECT_TRUE(handler_.RunCompilation({.compile_id = "0/0"}, compile).ok()); });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(log_, ElementsAre("start 0/0", "end 0/0"));
}

TEST_F(CallbackHandlerTest, RemovesOneRegistrationAtATime) {
  const std::shared_ptr<Callback> twice = Add(Phase::kStart, "twice");
  const std::shared_ptr<Callback> once = Add(Phase::kStart, "once");
  handler_.Register(Phase::kStart, twice);
  EXPECT_TRUE(absl::IsNotFound(handler_.Remove(Phase::kEnd, *twice)));
  EXPECT_TRUE(handler_.Remove(Phase::kStart, *twice).ok());
  EXPECT_THAT(handler_.List(Phase::kStart), ElementsAre(once, twice));
}

TEST_F(CallbackHandlerTest, ClearsOnlyBetweenCompilations) {
  Add(Phase::kStart, "start");
  Add(Phase::kEnd, "end");
  EXPECT_TRUE(absl::IsFailedPrecondition(handler_.RunCompilation({}, [&] { return handler_.Clear(); })));
  EXPECT_EQ(log_.size(), 2U);
  EXPECT_TRUE(handler_.Clear().ok());
  EXPECT_THAT(handler_.List(Phase::kStart), IsEmpty());
  EXPECT_THAT(handler_.List(Phase::kEnd), IsEmpty());
}

TEST_F(CallbackHandlerTest, ACallbackMayRemoveItself) {
  handler_.Register(Phase::kStart, std::make_shared<FunctionCallback>([&](const CallbackArgs&) {
                      return handler_.Remove(Phase::kStart, *handler_.List(Phase::kStart).front());
                    }));
  const std::shared_ptr<Callback> next = Add(Phase::kStart, "next");
  EXPECT_TRUE(Compile("0/0").ok());
  EXPECT_THAT(log_, ElementsAre("next 0/0", "compile 0/0"));
  EXPECT_THAT(handler_.List(Phase::kStart), ElementsAre(next));
}

class LoggingHost : public CallbackHost {
 public:
  explicit LoggingHost(std::vector<std::string>& log) : log_(log) {}
  absl::Status Run(Phase phase, const CallbackArgs& /*args*/) override {
    log_.emplace_back(phase == Phase::kStart ? "host start" : "host end");
    return absl::OkStatus();
  }
  void Clear() override { log_.emplace_back("host cleared"); }
  void Block(absl::FunctionRef<void()> wait) override {
    blocked.count_down();
    wait();
  }

  std::latch blocked{1};

 private:
  std::vector<std::string>& log_;
};

TEST_F(CallbackHandlerTest, RunsAndClearsTheHostsCallbacks) {
  handler_.SetHost(std::make_shared<LoggingHost>(log_));
  Add(Phase::kStart, "start");
  EXPECT_TRUE(Compile("0/0").ok());
  EXPECT_TRUE(handler_.Clear().ok());
  EXPECT_THAT(log_, ElementsAre("start 0/0", "host start", "compile 0/0", "host end", "host cleared"));
}

TEST_F(CallbackHandlerTest, WithAHostAThreadWaitsForTheStartCallbacks) {
  const auto host = std::make_shared<LoggingHost>(log_);
  handler_.SetHost(host);
  std::thread joiner;
  handler_.Register(Phase::kStart, std::make_shared<FunctionCallback>([&](const CallbackArgs&) {
                      joiner = std::thread([&] {
                        EXPECT_TRUE(handler_.BeginCompilation({}).ok());
                        log_.emplace_back("joined");
                      });
                      host->blocked.wait();
                      return absl::OkStatus();
                    }));
  EXPECT_TRUE(handler_.BeginCompilation({}).ok());
  joiner.join();
  EXPECT_THAT(log_, ElementsAre("host start", "joined"));
}

TEST_F(CallbackHandlerTest, AForkedChildKeepsOnlyItsOwnCompilations) {
  Add(Phase::kEnd, "end");
  std::thread([&] { EXPECT_TRUE(handler_.BeginCompilation({}).ok()); }).join();
  EXPECT_TRUE(handler_.BeginCompilation({}).ok());
  const std::jthread contender([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) handler_.List(Phase::kEnd);
  });
  const auto end_in_child = [&] {
    alarm(60);
    _exit(handler_.EndCompilation({}).ok() && log_.size() == 1 ? 0 : 1);
  };
  for (int i = 0; i < 20; ++i) {
    const pid_t child = fork();
    if (child == 0) end_in_child();
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(MetricsLogTest, KeepsTheLatestCompilationsAndAllTimes) {
  MetricsLog log;
  for (int i = 0; i < 70; ++i) {
    CompilationMetrics metrics;
    metrics.id.frame_id = i;
    log.Add(metrics);
    log.AddTime(i < 68 ? "trace" : "backend", i);
  }
  EXPECT_EQ(log.compilations().size(), 64U);
  EXPECT_EQ(log.compilations().front().id.frame_id, 6);
  log.ClearCompilations();
  EXPECT_THAT(log.compilations(), IsEmpty());
  EXPECT_EQ(log.phases().front().name, "trace");
  EXPECT_THAT(log.phases().back().seconds, ElementsAre(68, 69));
}

TEST(CompileIdTest, Prints) {
  EXPECT_EQ(ToString({.frame_id = 0, .frame_compile_id = 1}), "0/1");
  EXPECT_EQ(ToString({.frame_id = 0, .frame_compile_id = 1, .compiled_autograd_id = 2}), "!2/0/1");
}

}  // namespace
}  // namespace dynamo::callbacks
