# shellcheck shell=bash
# Prometheus and promtool, for the tests. The distribution's package would start a service, and conda-forge's
# has no promtool, so the former is unpacked and never installed. Its programs need only glibc.

have_private_prometheus() { [[ -x $DEPS/prometheus/prometheus && -x $DEPS/prometheus/promtool ]]; }

# download_prometheus APT_OPTION...: into the current directory.
download_prometheus() {
  apt-get "$@" -qq download prometheus || return
  # From Debian 13 and Ubuntu 24.04 on, promtool is a package of its own.
  apt-get "$@" -qq download promtool || true
}

# Leaves $DEPS/prometheus/{prometheus,promtool}. Needs no privilege.
fetch_prometheus() (
  have_private_prometheus && exit
  have apt-get || { echo "only apt is known as a source of Prometheus" >&2 && exit 1; }
  local work deb options=(-o Acquire::Retries=3 -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$DEPS" && work=$(mktemp -d "$DEPS/prometheus.XXXXXX") && work=$(realpath "$work") || exit
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work"/{lists/partial,cache,prometheus} && cd "$work" || exit
  if ! download_prometheus "${options[@]}"; then
    # The system's lists are missing or old.
    options+=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o Acquire::Languages=none)
    apt-get "${options[@]}" -qq update || true
    download_prometheus "${options[@]}" || exit
  fi
  for deb in ./*.deb; do dpkg -x "$deb" tree || exit; done
  mv tree/usr/bin/{prometheus,promtool} prometheus && rm -rf ../prometheus && mv prometheus ..
)

provide_prometheus() {
  local why
  if have_private_prometheus || { have prometheus && have promtool; }; then return; fi
  say "Fetching Prometheus into $DEPS/prometheus"
  why=$(fetch_prometheus 2>&1) || skip "the tests with a real Prometheus" "$why"
}
