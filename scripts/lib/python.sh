# shellcheck shell=bash
# conda-forge environments, for what the distributions lack: programs that the tests run as jobs,
# NVIDIA's headers (to check declarations against, never to build with), and linters.

# nomkl picks the build of PyTorch that is a third smaller.
CONDA_PACKAGES=(
  python pytorch-cpu nomkl cuda-bindings 'cuda-version>=13' cuda-cudart-dev_linux-64 cuda-nvml-dev ruff mypy
)
# These are built for CUDA 12, and so cannot join the rest.
CLIENT_PACKAGES=('python=3.11' nomkl pycuda 'numba-cuda=0.5' cuda-nvvm-impl cuda-nvvm-tools cuda-cudart)
# From release 22 clang-tidy skips system headers, which more than halves its time. clang has its own headers.
TIDY_PACKAGES=('clang-tools=22' clang-22)
# Debian's package of the server would make and start a system cluster.
POSTGRES_PACKAGES=(postgresql)

# have_environment NAME PACKAGE...
# The list is written last, so a half-made or outdated environment does not count.
have_environment() { [[ $(cat "$DEPS/$1/.packages" 2>/dev/null) == "${*:2}" ]]; }

# fetch_environment NAME PACKAGE...: leaves it in $DEPS/NAME.
fetch_environment() {
  have_environment "$@" && return
  have micromamba || { echo "micromamba is not on PATH" >&2 && return 1; }
  mkdir -p "$DEPS" && rm -rf "${DEPS:?}/$1" &&
    micromamba create --quiet --yes --prefix "$DEPS/$1" --override-channels --channel conda-forge "${@:2}" >&2 &&
    echo "${*:2}" >"$DEPS/$1/.packages"
}

have_system_postgres() { compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; }

have_python() {
  have_environment python "${CONDA_PACKAGES[@]}" &&
    have_environment clients "${CLIENT_PACKAGES[@]}" &&
    { have_system_postgres || have_environment postgres "${POSTGRES_PACKAGES[@]}"; } &&
    have_environment tidy "${TIDY_PACKAGES[@]}"
}

fetch_python() {
  fetch_environment python "${CONDA_PACKAGES[@]}" &&
    fetch_environment clients "${CLIENT_PACKAGES[@]}" &&
    { have_system_postgres || fetch_environment postgres "${POSTGRES_PACKAGES[@]}"; } &&
    fetch_environment tidy "${TIDY_PACKAGES[@]}"
}

# Call this before `configure`, which looks for NVIDIA's headers in the environment.
provide_python() {
  local why
  have_python && return
  say "Making the conda-forge environments in $DEPS"
  why=$(fetch_python 2>&1) || skip "PyTorch, CUDA's clients, NVIDIA's headers, ruff and mypy" "$why"
}
