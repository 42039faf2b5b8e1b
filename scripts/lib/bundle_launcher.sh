#!/bin/sh
# Runs this bundle's gpurota, on the host's glibc if that is new enough and otherwise on the bundle's own.
# GPUROTA_GLIBC=bundle or GPUROTA_GLIBC=host makes the choice.
set -eu
here=$(dirname "$(readlink -f "$0")")
read -r floor <"$here/lib/glibc/floor"
read -r id <"$here/lib/id"

die() {
  echo "gpurota: $*" >&2
  exit 125
}

host_will_do() {
  [ "${GPUROTA_GLIBC:-}" != host ] || return 0
  [ "${GPUROTA_GLIBC:-}" != bundle ] || return 1
  version=$(getconf GNU_LIBC_VERSION 2>/dev/null) || return 1
  minor=${version#glibc 2.}
  [ "${minor%%[!0-9]*}" -ge "${floor#2.}" ]
}

if host_will_do; then exec "$here/bin/gpurota" "$@"; fi

# A program names its loader by an absolute path, and gpurota's programs start each other directly, as does
# CRIU. So they are copied to a place of this user's own, and the copies are told where their loader is.
fitted=$(readlink -f "${TMPDIR:-/tmp}")/gpurota-bundle-$(id -u)-$id
if [ ! -e "$fitted" ]; then
  draft=$(mktemp -d "$fitted.XXXXXX") || die "cannot write to ${TMPDIR:-/tmp}; set TMPDIR"
  trap 'rm -rf "$draft"' EXIT
  cp -R "$here/bin" "$here/lib" "$draft"
  chmod -R u+w,a+rX,go-w "$draft"
  set -- "$draft"/lib/glibc/ld-* "$@"
  loader=${1##*/}
  shift
  patch_elf() {
    "$draft/lib/glibc/$loader" --library-path "$draft/lib/glibc:$draft/lib/carried" "$draft/lib/tools/patchelf" "$@"
  }
  patch_elf --version >/dev/null || die "cannot run programs in ${TMPDIR:-/tmp}; set TMPDIR"
  for program in "$draft"/bin/*; do
    # A static program has no loader.
    patch_elf --print-interpreter "$program" >/dev/null 2>&1 || continue
    patch_elf --set-interpreter "$fitted/lib/glibc/$loader" "$program"
    patch_elf --force-rpath --set-rpath "$fitted/lib/glibc:$fitted/lib/carried" "$program"
  done
  # Another run may have got there first.
  mv -T "$draft" "$fitted" 2>/dev/null || rm -rf "$draft"
  trap - EXIT
  echo "gpurota: running on the bundle's own glibc, from a copy in $fitted" >&2
fi
[ "$(stat -c %u:%F "$fitted")" = "$(id -u):$(stat -c %F /)" ] || die "$fitted is not yours; set TMPDIR"
exec "$fitted/bin/gpurota" "$@"
