# shellcheck shell=bash
# A CRIU that works. Debian 12's is too old for current kernels and Ubuntu 24.04 has none, so one is taken
# from a later release on the machine's own mirror. It is unpacked with its libraries and never installed.

# criu_is_recent COMMAND...
criu_is_recent() {
  local version
  version=$("$@" --version 2>/dev/null | sed -n 's/^Version: //p')
  [[ -n $version && $(printf '%s\n' 4.1 "$version" | sort -V | head -1) == 4.1 ]]
}

have_private_criu() {
  [[ -e $DEPS/criu/NOTICE ]] && criu_is_recent "$DEPS/criu/ld.so" --library-path "$DEPS/criu/lib" "$DEPS/criu/criu"
}
have_system_criu() { criu_is_recent criu || criu_is_recent /usr/sbin/criu; }

# Prints the address from which this machine takes the release named $1.
configured_mirror() {
  # shellcheck disable=SC2016 # The variable is apt's.
  apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $1" 'Component: main' | sed -n 1p
}

# download_criu DIRECTORY MIRROR RELEASE KEYRING COMPONENTS: unpacks CRIU and its libraries into DIRECTORY/tree.
download_criu() (
  local work=$1 packages deb
  mkdir -p "$work"/{lists/partial,cache,empty,tree} && cd "$work" || exit
  echo "deb [signed-by=$4] $2 $3 $5" >sources.list
  : >status
  local options=(
    -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/empty"
    -o "Dir::State::Lists=$work/lists" -o "Dir::State::Status=$work/status" -o "Dir::Cache=$work/cache"
    -o Dir::Cache::pkgcache=pkgcache.bin -o Acquire::Languages=none -o Acquire::Retries=3
    -o "APT::Sandbox::User=$(id -un)"
  )
  apt-get "${options[@]}" -qq update || exit
  # The package also wants Python, for tools that are not used here: follow only its libraries.
  mapfile -t packages < <(apt-cache "${options[@]}" depends criu | awk '/Depends: lib/ { print $2 }')
  ((${#packages[@]})) || exit
  mapfile -t packages < <(apt-cache "${options[@]}" depends --recurse --important "${packages[@]}" |
    grep -E '^(lib|zlib)')
  apt-get "${options[@]}" -qq download criu "${packages[@]}" || exit
  for deb in ./*.deb; do dpkg -x "$deb" tree || exit; done
)

# assemble_criu TREE TARGET: copies CRIU, its loader and the libraries that it maps.
assemble_criu() {
  local tree=$1 target=$2 loader name path
  loader=$(find "$tree" -type f -name 'ld-linux*' -print -quit)
  install -D -m 755 "$tree/usr/sbin/criu" "$target/criu" && install -m 755 "$loader" "$target/ld.so" || return
  while read -r name _ path _; do
    [[ $name == lib* ]] || continue
    [[ $path == "$tree"/* ]] || { echo "CRIU needs $name, which none of its packages holds" >&2 && return 1; }
    install -D -m 644 "$path" "$target/lib/$name" || return
  done < <("$loader" --library-path "${loader%/*}:$tree/usr/lib" --list "$target/criu")
  chmod 755 "$target" "$target/lib"
}

# write_criu_notice WORK RELEASE: the licence and the source of each package that a file was taken from.
write_criu_notice() {
  local target=$1/criu deb package
  {
    echo "CRIU is a separate program under the GNU General Public License, version 2. It and the libraries beside it"
    echo "are unchanged files of $2. licences/ has the terms of each package, and \`apt-get source\` on that"
    printf 'release gives its source.\n\n'
    for deb in "$1"/*.deb; do
      dpkg-deb --fsys-tarfile "$deb" | tar -t | sed 's|.*/||' | grep -xFf <(echo criu && ls "$target/lib") >/dev/null ||
        continue
      # shellcheck disable=SC2016 # The variables are dpkg's.
      dpkg-deb --showformat '${Package} ${Version}, from the source ${source:Package}=${source:Version}\n' --show "$deb"
      package=$(dpkg-deb --field "$deb" Package)
      install -D -m 644 "$1/tree/usr/share/doc/$package/copyright" "$target/licences/$package" || return
    done
  } >"$target/NOTICE"
  install -m 644 /usr/share/common-licenses/{GPL-2,GPL-3,LGPL-2.1,LGPL-3} "$target/licences"
  chmod -R a+rX "$target"
}

# Leaves $DEPS/criu/{criu,ld.so,lib/,licences/,NOTICE}. Needs no privilege.
fetch_criu() (
  have_private_criu && exit
  have apt-get || { echo "only apt is known as a source of CRIU" >&2 && exit 1; }
  local ID='' VERSION_CODENAME='' release components mirror work
  # shellcheck disable=SC1091
  . /etc/os-release
  case $ID in
    debian) release=trixie components=main ;;
    ubuntu) release=resolute components='main universe' ;;
    *) echo "no source of CRIU is known for '$ID'" >&2 && exit 1 ;;
  esac
  mirror=$(configured_mirror "$VERSION_CODENAME")
  [[ -n $mirror ]] || { echo "apt has no source for $VERSION_CODENAME" >&2 && exit 1; }
  mkdir -p "$DEPS" && work=$(mktemp -d "$DEPS/criu.XXXXXX") || exit
  trap 'rm -rf "$work"' EXIT
  download_criu "$work" "$mirror" "$release" "/usr/share/keyrings/$ID-archive-keyring.gpg" "$components" &&
    assemble_criu "$work/tree" "$work/criu" && write_criu_notice "$work" "${ID^} $release" || exit
  rm -rf "$DEPS/criu" && mv "$work/criu" "$DEPS/criu" && have_private_criu
)

# Puts CRIU where the programs look for it. It is a copy, so that the build directory stands alone.
provide_criu() {
  local why
  if ! have_private_criu && ! have_system_criu; then
    say "Fetching CRIU into $DEPS/criu"
    why=$(fetch_criu 2>&1) || skip "CRIU 4.1 or later, without which no job can be stored" "$why"
  fi
  if have_private_criu && ! diff -rq "$DEPS/criu" "$BUILD/lib/criu" &>/dev/null; then
    mkdir -p "$BUILD/lib" && rm -rf "$BUILD/lib/criu" && cp -a "$DEPS/criu" "$BUILD/lib/criu"
  fi
}
