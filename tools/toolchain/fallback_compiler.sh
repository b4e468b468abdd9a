#!/usr/bin/env bash
# Prints nothing if the system's C++ compiler can build the project. Otherwise installs conda-forge's, and prints what
# the paths of its programs start with: append `gcc`, `ar` and so on.
set -euo pipefail

if ! "${CC:-gcc}" -std=c++20 -fsyntax-only -x c++ - 2>/dev/null <<'END'; then
#include <version>
static_assert(_GLIBCXX_RELEASE >= 12);
END
  prefix=$("$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/install.sh" compiler)
  echo "$prefix/bin/x86_64-conda-linux-gnu-"
fi
