#!/bin/bash
# hg_rate.sh HG_RATE CLIENT_CPU SERVER_CPU ROUNDS OPTION...
# Runs Mercury's server and its client, each on one CPU.
set -euo pipefail

client=$1 client_cpu=$2 server_cpu=$3 rounds=$4
shift 4
address=$(mktemp)
taskset -c "$server_cpu" "$(dirname "$client")/hg_perf_server" -f "$address" "$@" >/dev/null &
server=$!
trap 'kill "$server" 2>/dev/null || true; rm -f "$address"' EXIT
until [ -s "$address" ]; do
  kill -0 "$server"
  sleep 0.01
done
taskset -c "$client_cpu" "$client" -f "$address" -l "$rounds" "$@"
# The client has told it to end, and it removes its shared memory.
wait "$server"
