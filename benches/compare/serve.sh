#!/usr/bin/env bash
# Runs a server until standard input ends, and prints "listening" once it takes clients.
#
#   serve.sh PORT COMMAND...
#
# The server must listen on that TCP port, or print "serving". Its output is shown only if it fails.
set -u
pattern=$(printf ':%04X [0-9A-F:]+ 0A ' "$1")
has_port() { grep -Eqs "$pattern" /proc/net/tcp /proc/net/tcp6; }
if has_port; then
  echo "another program listens on port $1" >&2
  exit 1
fi

log=$(mktemp) || exit
trap 'rm -f "$log"' EXIT
"${@:2}" >"$log" 2>&1 </dev/null &
server=$!

while [[ -d /proc/$server ]]; do
  if [[ $(<"$log") == *serving* ]] || has_port; then
    echo listening
    read -r
    break
  fi
  # The status of a timeout is above 128.
  read -rt 0.1 || (($? > 128)) || break
done

# A server that has not ended by itself is stopped, and that is no failure.
if kill "$server" 2>/dev/null; then
  wait "$server" 2>/dev/null || true
elif ! wait "$server"; then
  cat "$log" >&2
  exit 1
fi
