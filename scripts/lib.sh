# Shared by the scripts in this folder, which source it: paths, errors, polling, locking.
# shellcheck shell=bash

# shellcheck disable=SC2034 # Read by the scripts that source this file.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weir

say() {
    echo "${0##*/}: $*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# poll SECONDS COMMAND...: retries COMMAND until it succeeds; fails when time runs out.
poll() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# listening PORT: whether something accepts connections on that loopback port.
listening() {
    (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

# locked NAME COMMAND...: runs COMMAND in a subshell, one caller of NAME at a time.
# On a system without flock(1), callers are not kept apart.
locked() (
    mkdir -p "$cache"
    exec 9>"$cache/$1.lock"
    shift
    if have flock; then flock 9; fi
    "$@"
)

# download_jars WHAT POM DIR: makes DIR, whole or not at all, of the jars that POM depends on.
download_jars() {
    [[ ! -d $3 ]] || return 0
    have mvn || die "Maven is missing: run scripts/setup test"
    say "downloading $1 to $3"
    rm -rf "$3.partial"
    mvn -B -q -f "$2" dependency:copy-dependencies -DoutputDirectory="$3.partial" >&2
    mv "$3.partial" "$3"
}

# free_ports PORT: prints a port that is free along with its successor, PORT if it can.
free_ports() {
    local port=$1
    while listening "$port" || listening $((port + 1)); do
        port=$((20000 + RANDOM % 10000))
    done
    echo "$port"
}

gone() {
    ! kill -0 "$1" 2>/dev/null
}

# stop PID: ends a child of this shell, by force if it lingers, and waits for it.
stop() {
    kill "$1" 2>/dev/null || true
    poll 10 gone "$1" || kill -KILL "$1" 2>/dev/null || true
    wait "$1" 2>/dev/null || true
}
