# shellcheck shell=bash
# One conda-forge environment, for what the distributions lack: programs that the tests run as jobs,
# NVIDIA's headers (to check declarations against, never to build with), ruff and mypy.

# nomkl picks the build of PyTorch that is a third smaller.
CONDA_PACKAGES=(
  python pytorch-cpu nomkl cuda-bindings 'cuda-version>=13' cuda-cudart-dev_linux-64 cuda-nvml-dev ruff mypy
)

# The list is written last, so a half-made or outdated environment does not count.
have_python() { [[ $(cat "$DEPS/python/.packages" 2>/dev/null) == "${CONDA_PACKAGES[*]}" ]]; }

# Leaves the environment in $DEPS/python.
fetch_python() {
  have_python && return
  have micromamba || { echo "micromamba is not on PATH" >&2 && return 1; }
  mkdir -p "$DEPS" && rm -rf "$DEPS/python" &&
    micromamba create --quiet --yes --prefix "$DEPS/python" --override-channels --channel conda-forge \
      "${CONDA_PACKAGES[@]}" >&2 &&
    echo "${CONDA_PACKAGES[*]}" >"$DEPS/python/.packages"
}
