#include "oracle/isolation.h"

#include <sys/resource.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace dynamo::oracle {
namespace {

// A child that has run the fork handlers works serially, because it may have lost a thread pool. This process has none
// to lose, so where the C library allows, the handlers are skipped and the child starts real threads.
pid_t ForkWithThreadsAllowed() {
#if __GLIBC__ * 100 + __GLIBC_MINOR__ >= 234
  return _Fork();
#else
  return fork();
#endif
}

// The reply is one byte of status code, then the message.
[[noreturn]] void RunChild(absl::FunctionRef<absl::Status()> body, unsigned seconds, int pipe) {
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  std::signal(SIGSEGV, SIG_DFL);  // A sanitizer's handler would turn the crash into an exit.
  alarm(seconds);
  const absl::Status status = body();
  const std::string reply = static_cast<char>(status.code()) + std::string(status.message());
  _exit(write(pipe, reply.data(), reply.size()) > 0 ? 0 : 1);
}

std::string ReadAll(int pipe) {
  std::string text;
  char chunk[4096];
  while (true) {
    const ssize_t count = read(pipe, chunk, sizeof(chunk));
    if (count > 0) {
      text.append(chunk, count);
    } else if (count == 0 || errno != EINTR) {
      return text;
    }
  }
}

}  // namespace

absl::Status RunIsolated(absl::FunctionRef<absl::Status()> body, unsigned seconds) {
  int ends[2];
  if (pipe(ends) != 0) return absl::ErrnoToStatus(errno, "pipe");
  std::fflush(nullptr);  // Or a child that calls exit() prints the parent's pending output again.
  const pid_t child = ForkWithThreadsAllowed();
  if (child == 0) RunChild(body, seconds, ends[1]);
  const int fork_error = errno;
  close(ends[1]);
  const std::string reply = ReadAll(ends[0]);
  close(ends[0]);
  if (child < 0) return absl::ErrnoToStatus(fork_error, "fork");

  int state = 0;
  while (waitpid(child, &state, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(state)) {
    if (WTERMSIG(state) == SIGALRM) return absl::AbortedError(absl::StrCat("still running after ", seconds, " s"));
    return absl::AbortedError(absl::StrCat("crashed: ", strsignal(WTERMSIG(state))));
  }
  if (reply.empty()) return absl::AbortedError(absl::StrCat("exited with code ", WEXITSTATUS(state)));
  return {static_cast<absl::StatusCode>(reply[0]), reply.substr(1)};
}

}  // namespace dynamo::oracle
