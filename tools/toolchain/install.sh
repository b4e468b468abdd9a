#!/usr/bin/env bash
# Usage: install.sh COMPONENT
#
# Installs the packages listed in COMPONENT.txt unless they are already there, and prints their directory. `rules` lists
# Debian packages; `pypi`, `gpu_pack` and `projects` PyPI ones; and the others conda-forge ones, to which lines that start
# with `pip:` add PyPI ones. Concurrent runs wait for each other, and a component counts as installed only once its stamp
# is written, so an interrupted installation starts afresh.
set -euo pipefail

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
home=${CDYNAMO_DEV_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/cdynamo-dev}
[[ $home == /* ]] || home=$PWD/$home
component=${1:?usage: install.sh COMPONENT}
list=$here/$component.txt
prefix=$home/$component
stamp=$prefix/.installed
mapfile -t packages < <(grep -v '^pip:' "$list")
mapfile -t pip_packages < <(sed -n 's/^pip://p' "$list")

install_from_conda_forge() {
  local installer
  for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
      "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
      return
    fi
  done
  if ! python3 -m pip --version >/dev/null 2>&1; then
    echo "cdynamo: setting up needs micromamba, mamba, conda, or python3 with pip"
    return 1
  fi
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --target "$scratch" 'py-rattler>=0.22,<0.27'
  PYTHONPATH=$scratch python3 "$here/rattler_install.py" "$prefix" "${packages[@]}"
}

# Unpacks the packages, which needs no root. A machine without package lists gets private ones.
install_from_debian() {
  cd "$scratch"
  if ! apt-get -qq download "${packages[@]}" 2>/dev/null; then
    mkdir -p lists/partial cache
    local apt=(apt-get -qq -o "Dir::State::lists=$scratch/lists" -o "Dir::Cache=$scratch/cache")
    "${apt[@]}" update || true # An unrelated source may be unreachable.
    "${apt[@]}" download "${packages[@]}"
  fi
  local archive
  for archive in *.deb; do dpkg-deb --extract "$archive" "$prefix"; done
}

# Makes a directory for the `sys.path` of the Python in `env`.
install_from_pypi() {
  local env
  env=$("$here/install.sh" env)
  PIP_ROOT_USER_ACTION=ignore "$env/bin/python" -I -m pip install --quiet --disable-pip-version-check --no-compile \
    --no-deps --require-hashes --target "$prefix" --requirement "$list"
}

if ! cmp -s "$list" "$stamp"; then
  mkdir -p "$home"
  exec {lock}>"$prefix.lock"
  flock "$lock"
  if ! cmp -s "$list" "$stamp"; then
    echo "cdynamo: installing ${packages[*]%% --*} in $prefix" >&2
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    rm -f "$stamp"
    if [[ -d $prefix ]]; then find "$prefix" -type d -exec chmod u+w {} +; fi # Bazel's outputs are read-only.
    rm -rf "$prefix"
    case $component in
      pypi | gpu_pack | projects) install_from_pypi ;;
      rules) install_from_debian ;;
      *) install_from_conda_forge ;;
    esac >&2
    if ((${#pip_packages[@]})); then
      PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -I -m pip install --quiet --disable-pip-version-check --no-compile \
        "${pip_packages[@]}" >&2
    fi
    cp "$list" "$stamp"
  fi
fi
echo "$prefix"
