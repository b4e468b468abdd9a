#include "runtime/compile_lock.h"

#include <Python.h>
#include <pthread.h>

#include <mutex>

namespace dynamo::runtime {
namespace {

thread_local int depth = 0;

std::mutex*& Mutex() {
  static std::mutex* mutex = [] {
    // The thread that holds the lock may not exist in the child, so the child leaves that lock behind.
    pthread_atfork(nullptr, nullptr, [] {
      if (depth == 0) Mutex() = new std::mutex;
    });
    return new std::mutex;
  }();
  return mutex;
}

}  // namespace

CompileLock::CompileLock() {
  if (depth++ > 0 || Mutex()->try_lock()) return;
  PyThreadState* thread = PyEval_SaveThread();
  Mutex()->lock();
  PyEval_RestoreThread(thread);
}

CompileLock::~CompileLock() {
  if (--depth == 0) Mutex()->unlock();
}

}  // namespace dynamo::runtime
