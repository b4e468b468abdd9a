#!/usr/bin/env bash
set -euo pipefail
cd "${TEST_SRCDIR:-$0.runfiles}/%workspace%"
export PYTHONPATH="$PWD%path%" PYTHONDONTWRITEBYTECODE=1 PYTHONNOUSERSITE=1
exec "%python%" %arguments% "$@"
