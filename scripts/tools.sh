# shellcheck shell=bash
# Sourced by the other scripts. `need NAME...` puts each program on PATH, and installs it if it is missing: from
# conda-forge if micromamba is there, else from the system's packages or, checked, from its maker's release.

CONSUL_VERSION=2.1.0
GITEA_VERSION=1.25.0
OIDC_PROVIDER_VERSION=9.16.1

# Postgres and Gitea refuse to run as root, so root's copies go where the user `nobody` can read them.
if [[ -n ${KVPLAN_TOOLS:-} ]]; then
  tools=$KVPLAN_TOOLS
elif ((EUID == 0)); then
  tools=/var/cache/kvplan-tools
else
  tools=${XDG_CACHE_HOME:-$HOME/.cache}/kvplan-tools
fi

need() {
  local name
  for name in "$@"; do
    found "$name" && continue
    echo "Getting $name ..." >&2
    if ! { from_conda "$name" || from_system "$name" || from_release "$name"; } >&2 || ! found "$name"; then
      echo "Could not get $name. Install it, put it on PATH, and run this again." >&2
      exit 1
    fi
  done
}

# It is a library, which node finds by NODE_PATH.
need_oidc_provider() {
  need node npm
  local folder=$tools/oidc-provider-$OIDC_PROVIDER_VERSION
  export NODE_PATH=$folder/node_modules
  # npm writes the lock file last.
  [[ -f $folder/package-lock.json ]] && return
  echo "Getting oidc-provider ..." >&2
  mkdir -p "$folder"
  npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund "oidc-provider@$OIDC_PROVIDER_VERSION" >&2
}

# Each tool has a folder of its own, which goes last on PATH so that it shadows nothing.
found() {
  command -v "$1" >/dev/null && return
  local folder
  for folder in "$tools/$1/bin" /usr/sbin /usr/lib/postgresql/*/bin /{opt/homebrew,usr/local}/opt/postgresql@*/bin; do
    if [[ -x $folder/$1 ]]; then
      export PATH=$PATH:$folder
      return
    fi
  done
  return 1
}

from_conda() {
  command -v micromamba >/dev/null || return
  local packages=("$1")
  case $1 in
    initdb) packages=(postgresql) ;;
    ssh) packages=(openssh) ;;
    sops) packages=(go-sops) ;;
    age-keygen) packages=(age) ;;
    node | npm) packages=(nodejs) ;;
    tofu) packages=(opentofu terraform-provider-consul) ;;
    chromium | chromedriver | pgbouncer) return 1 ;;
  esac
  mkdir -p "$tools" && micromamba create --yes --quiet --prefix "$tools/$1" --channel conda-forge "${packages[@]}"
}

from_system() {
  local apt=$1 dnf=$1 brew=$1
  case $1 in
    consul | gitea | nomad | traefik) return 1 ;;
    tofu) dnf=opentofu brew=opentofu ;;
    initdb) apt=postgresql dnf=postgresql-server brew=postgresql@17 ;;
    chromedriver) apt=chromium-driver ;;
    age-keygen) apt=age dnf=age brew=age ;;
    vault) brew=hashicorp/tap/vault ;;
    ssh) apt=openssh-client dnf=openssh-clients brew=openssh ;;
    openapi-spec-validator) apt=python3-$1 dnf=python3-$1 ;;
    node) apt=nodejs dnf=nodejs ;;
    npm) brew=node ;;
    shellcheck) dnf=ShellCheck ;;
    cc) apt=build-essential dnf=gcc ;;
  esac
  if command -v apt-get >/dev/null; then
    as_root apt-get update -qq && as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$apt"
  elif command -v dnf >/dev/null; then
    as_root dnf install -y -q "$dnf"
  elif command -v brew >/dev/null; then
    brew install "$brew"
  else
    return 1
  fi
}

from_release() {
  [[ $1 == consul || $1 == gitea ]] || return
  need curl
  local system machine base file staging=$tools/$1/download
  system=$(uname -s | tr '[:upper:]' '[:lower:]')
  machine=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  mkdir -p "$staging" "$tools/$1/bin" || return
  if [[ $1 == consul ]]; then
    need unzip
    base=https://releases.hashicorp.com/consul/$CONSUL_VERSION
    file=consul_${CONSUL_VERSION}_${system}_$machine.zip
    download "$base/$file" "$base/consul_${CONSUL_VERSION}_SHA256SUMS" "$staging" || return
    unzip -q -o "$staging/$file" consul -d "$staging" || return
    file=consul
  else
    base=https://dl.gitea.com/gitea/$GITEA_VERSION
    file=gitea-$GITEA_VERSION-${system/darwin/darwin-10.12}-$machine
    download "$base/$file" "$base/$file.sha256" "$staging" || return
  fi
  chmod 755 "$staging/$file" && mv "$staging/$file" "$tools/$1/bin/$1" && rm -r "$staging"
}

# download URL URL_OF_CHECKSUMS FOLDER
download() {
  local name=${1##*/} published actual
  curl --fail --silent --show-error --location --output "$3/$name" "$1" || return
  published=$(curl --fail --silent --show-error --location "$2" | awk -v name="$name" '$2 == name { print $1 }')
  actual=$({ sha256sum "$3/$name" 2>/dev/null || shasum -a 256 "$3/$name"; } | awk '{ print $1 }')
  if [[ -z $published || $published != "$actual" ]]; then
    echo "$name does not match its published checksum."
    return 1
  fi
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}
