# shellcheck shell=bash
# What every script starts with: where things are, how to speak, and the record of what was skipped.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Programs that are fetched but not installed into the system.
DEPS=$ROOT/.deps
BUILD=${GPUROTA_BUILD_DIR:-$ROOT/build}
CACHE=${XDG_CACHE_HOME:-${HOME:-$DEPS}/.cache}/gpurota
JOBS=${GPUROTA_JOBS:-$(nproc)}
SKIPPED=()
export DEPS BUILD CACHE JOBS

say() { printf '==> %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }
is_root() { ((EUID == 0)); }
in_ci() { [[ ${CI:-} == true ]]; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# skip WHAT WHY
skip() { SKIPPED+=("$1: $2"); }

# Names all that was skipped. CI must have everything, so there a skip is a failure.
report_skips() {
  ((${#SKIPPED[@]})) || return 0
  printf 'skipped %s\n' "${SKIPPED[@]}" >&2
  ! in_ci
}

# Prints the comment at the head of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }
