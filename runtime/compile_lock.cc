#include "runtime/compile_lock.h"

#include <Python.h>
#include <pthread.h>

namespace dynamo::runtime {
namespace {

thread_local int depth = 0;

// CPython's own lock, which has no owner: in a forked child, the forking thread can release it.
PyThread_type_lock& Lock() {
  static PyThread_type_lock lock = [] {
    // The thread that holds the lock may not exist in the child, so the child leaves that lock behind.
    pthread_atfork(nullptr, nullptr, [] {
      if (depth == 0) Lock() = PyThread_allocate_lock();
    });
    return PyThread_allocate_lock();
  }();
  return lock;
}

}  // namespace

CompileLock::CompileLock() { TryAcquire(std::chrono::microseconds(-1)); }

CompileLock::~CompileLock() { Release(); }

bool CompileLock::TryAcquire(std::chrono::microseconds timeout) {
  if (depth == 0 && PyThread_acquire_lock(Lock(), NOWAIT_LOCK) == 0) {
    PyThreadState* thread = PyEval_SaveThread();
    const PyLockStatus status = PyThread_acquire_lock_timed(Lock(), timeout.count(), 0);
    PyEval_RestoreThread(thread);
    if (status != PY_LOCK_ACQUIRED) return false;
  }
  ++depth;
  return true;
}

bool CompileLock::Release() {
  if (depth == 0) return false;
  if (--depth == 0) PyThread_release_lock(Lock());
  return true;
}

}  // namespace dynamo::runtime
