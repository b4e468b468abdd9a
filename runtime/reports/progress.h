#pragma once

#include <memory>
#include <string>

namespace dynamo::runtime {

// While it lives, and once two seconds have passed, keeps a line on stderr that says what is being compiled, and erases
// it at the end. Does nothing unless stderr is a terminal. It writes from a thread of its own, which needs no GIL.
class ProgressLine {
 public:
  explicit ProgressLine(std::string subject);
  ~ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  // Such as "tracing".
  void SetActivity(std::string activity);

 private:
  struct Display;
  std::unique_ptr<Display> display_;  // Null if there is no terminal.
};

}  // namespace dynamo::runtime
