#include "runtime/reports/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace dynamo::runtime {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono_literals::operator""ms;

constexpr auto kQuietTime = 2000ms;
constexpr auto kRefreshTime = 100ms;
constexpr char kEraseLine[] = "\r\x1b[K";

bool HasTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

// A line that wrapped could not be erased, and a name may hold anything.
std::string FittedToTerminal(std::string text) {
  winsize size{};
  const size_t columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
  text.resize(std::min(text.size(), columns - 1));
  std::ranges::replace_if(text, [](char c) { return !absl::ascii_isprint(c); }, '?');
  return text;
}

}  // namespace

struct ProgressLine::Display {
  void Run() {
    std::unique_lock lock(mutex);
    const auto is_done = [this] { return done; };
    if (wake.wait_until(lock, started + kQuietTime, is_done)) return;
    do {
      const double seconds = std::chrono::duration<double>(Clock::now() - started).count();
      const std::string line = absl::StrFormat("cdynamo: %.1f s, %s: %s", seconds, activity, subject);
      std::fputs((kEraseLine + FittedToTerminal(line)).c_str(), stderr);
    } while (!wake.wait_for(lock, kRefreshTime, is_done));
    std::fputs(kEraseLine, stderr);
  }

  const pid_t process = getpid();
  const Clock::time_point started = Clock::now();
  std::string subject;
  std::mutex mutex;
  std::condition_variable wake;
  std::string activity = "compiling";
  bool done = false;
  std::thread thread;
};

ProgressLine::ProgressLine(std::string subject) {
  if (!HasTerminal()) return;
  display_ = std::make_unique<Display>();
  display_->subject = std::move(subject);
  try {
    display_->thread = std::thread(&Display::Run, display_.get());
  } catch (const std::system_error&) {
    display_ = nullptr;
  }
}

ProgressLine::~ProgressLine() {
  // A forked child has no such thread, and its mutex may be locked for good.
  if (display_ == nullptr || display_->process != getpid()) {
    std::ignore = display_.release();
    return;
  }
  {
    const std::scoped_lock lock(display_->mutex);
    display_->done = true;
  }
  display_->wake.notify_one();
  display_->thread.join();
}

void ProgressLine::SetActivity(std::string activity) {
  if (display_ == nullptr || display_->process != getpid()) return;
  const std::scoped_lock lock(display_->mutex);
  display_->activity = std::move(activity);
}

}  // namespace dynamo::runtime
