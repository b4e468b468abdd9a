#!/usr/bin/env bash
# Runs a test with the sanitizers' options. Bazel starts it in the test's runfiles. Options in the environment win.
set -euo pipefail

export ASAN_OPTIONS=detect_stack_use_after_return=1:check_initialization_order=1:allocator_may_return_null=1:${ASAN_OPTIONS:-}
export LSAN_OPTIONS=suppressions=$PWD/tools/sanitizers/leaks.txt:print_suppressions=0:${LSAN_OPTIONS:-}
export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
export TSAN_OPTIONS=suppressions=$PWD/tools/sanitizers/races.txt:halt_on_error=1:allocator_may_return_null=1:${TSAN_OPTIONS:-}

# CPython's own allocator would hide its objects, and all that only they point to would look leaked.
export PYTHONMALLOC=malloc
# ThreadSanitizer cannot see how PyTorch's threads synchronise.
export OMP_NUM_THREADS=1 MKL_NUM_THREADS=1

exec "$@"
