#!/usr/bin/env bash
# Runs a selftest over equally limited links to a server in a namespace of its own.
#
#   unshare --map-root-user --net rails.sh PROGRAM RAILS CLIENT_CPU SERVER_CPU SELFTEST_ARGUMENT...
set -euo pipefail
PATH=$PATH:/usr/sbin
program=$1 rails=$2 client_cpu=$3 server_cpu=$4
LIMIT='tbf rate 1gbit burst 256k latency 50ms'

RUNTIME_DIRECTORY=$(mktemp -d)
export RUNTIME_DIRECTORY
unshare --net sleep infinity &
host=$!
trap 'kill $(jobs -p); rm -rf "$RUNTIME_DIRECTORY"' EXIT
until [[ $(readlink "/proc/$host/ns/net") != "$(readlink /proc/$$/ns/net)" ]]; do sleep 0.01; done

# set_up RAIL HOST [WRAPPER...]
set_up() {
  "${@:3}" sh -ec "ip address add 198.18.$1.$2/24 dev rail$1; ip link set rail$1 up
    tc qdisc add dev rail$1 root $LIMIT"
}

ours=() theirs=()
for ((rail = 0; rail < rails; rail++)); do
  ip link add "rail$rail" type veth peer name "rail$rail" netns "$host"
  set_up "$rail" 1
  set_up "$rail" 2 nsenter -t "$host" --net
  ours+=(--nid "198.18.$rail.1@tcp$rail")
  theirs+=(--nid "198.18.$rail.2@tcp$rail")
done

# Linux can take a second to report a new link as running.
links() {
  ip -brief link show type veth && nsenter -t "$host" --net ip -brief link show type veth
}
until (($(links | grep -c ' UP ') == 2 * rails)); do sleep 0.1; done

nsenter -t "$host" --net "$program" serve --port 4000 --cpu "$server_cpu" "${theirs[@]}" >/dev/null &
server=U4000-198.18.0.2@tcp
until "$program" ping "$server" >/dev/null 2>&1; do kill -0 $! && sleep 0.1; done
"$program" selftest --to "$server" --cpus "$client_cpu" "${ours[@]}" "${@:5}"
