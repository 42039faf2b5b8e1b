# shellcheck shell=bash
# The steps from a fresh checkout to a finished build. A script needs to source only this file:
#   install_packages "${BUILD_PACKAGES[@]}"; build_project [TARGET...]; ...; report_skips

# shellcheck source=scripts/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=scripts/lib/packages.sh
. "$ROOT/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/criu.sh
. "$ROOT/scripts/lib/criu.sh"
# shellcheck source=scripts/lib/prometheus.sh
. "$ROOT/scripts/lib/prometheus.sh"
# shellcheck source=scripts/lib/python.sh
. "$ROOT/scripts/lib/python.sh"
# shellcheck source=scripts/lib/js.sh
. "$ROOT/scripts/lib/js.sh"

# install_all PACKAGE...: those, the page's linters, Prometheus and the conda-forge environment, fetched side by side.
install_all() {
  local fetching
  fetch_python &>/dev/null &
  fetching=$!
  install_packages "$@"
  provide_js_tools
  provide_prometheus
  wait "$fetching" || provide_python
}

configure() {
  local log
  log=$(cmake -S "$ROOT" -B "$BUILD" --preset default 2>&1) || die "cannot configure the build:"$'\n'"$log"
}

# build_project [TARGET...]: `product` is all that lands in build/bin and build/lib, and no test.
build_project() {
  configure
  provide_criu
  say "Building in $BUILD"
  cmake --build "$BUILD" --parallel "$JOBS" --target "${@:-all}" >&2 || die "the build failed"
}
