# shellcheck shell=bash
# Starts and stops kernel LNet, in a guest.
export PATH=/run/bin:$PATH LD_LIBRARY_PATH=/run/bin LST_SESSION=1
# shellcheck source=tests/kernel/file-system.sh
source "$(dirname "${BASH_SOURCE[0]}")/file-system.sh"

# install_lustre LINKS: the share is slow, and modules are loaded many times.
install_lustre() {
  install -Dt /run/bin "$1"/{*.ko,lnetctl,lst} "$1"/lib/*.so.*
}

load() {
  local needed
  [[ ! -d /sys/module/$1 ]] || return 0
  for needed in $(modinfo -F depends "/run/bin/$1.ko" | tr , ' '); do
    [[ ! -e /run/bin/$needed.ko ]] || load "$needed" || return
    [[ -d /sys/module/$needed ]] || modprobe "$needed" || return
  done
  insmod "/run/bin/$1.ko" "${@:2}"
}

# add_net NET INTERFACE: on tcp, 2.15's lnetctl would run a script that the guests do not have.
add_net() {
  lnetctl net add --net "$1" --if "$2" --skip-mr-route-setup
}

# start_lnet [OPTION...]: the options are ko2iblnd's.
start_lnet() {
  load libcfs libcfs_console_ratelimit=0 && load lnet && load ko2iblnd "$@" &&
    lnetctl lnet configure && lnetctl net add --net o2ib --if eth0 && load lnet_selftest
}

# start_lnet_on_tcp [OPTION...]: the options are ksocklnd's. Under a hypervisor, it turns its
# zero-copy requests off when it is loaded.
start_lnet_on_tcp() {
  load libcfs libcfs_console_ratelimit=0 && load lnet && load ksocklnd skip_mr_route_setup=1 "$@" &&
    echo 4096 >/sys/module/ksocklnd/parameters/zc_min_payload &&
    lnetctl lnet configure && add_net tcp eth0 && load lnet_selftest
}

# start_lnet_on NET
start_lnet_on() {
  local lnd=(ko2iblnd)
  [[ $1 != tcp* ]] || lnd=(ksocklnd skip_mr_route_setup=1)
  load libcfs libcfs_console_ratelimit=0 && load lnet && load "${lnd[@]}" &&
    lnetctl lnet configure && add_net "$1" eth0
}

start_lnet_on_ipv6() {
  load libcfs libcfs_console_ratelimit=0 && load lnet && load ksocklnd skip_mr_route_setup=1 &&
    lnetctl lnet configure --large && add_net tcp eth0
}

# reload_lnet [OPTION...]: the options are lnet's.
reload_lnet() {
  stop_lnet && rmmod lnet 2>/dev/null
  load libcfs libcfs_console_ratelimit=0 && load lnet "$@"
}

# serve_in_background ARGUMENT...: a ulnet daemon in this guest, until stop_serving.
serve_in_background() {
  : >/run/served.log
  ulnet serve "$@" >/run/served.log 2>&1 &
  served=$!
  until [[ -s /run/served.log ]]; do sleep 0.1; done
  grep '^serving' /run/served.log || { cat /run/served.log && false; }
}

stop_serving() {
  kill "$served" && wait "$served"
}

# start_router NETWORKS [OPTION]: a router that is enabled later says for 110 s that it is none.
start_router() {
  reload_lnet "networks=\"$1\"" forwarding=enabled large_router_buffers=64 &&
    load ko2iblnd && load ksocklnd skip_mr_route_setup=1 && lnetctl lnet configure --all "${@:2}"
}

stop_lnet() {
  tc qdisc delete dev eth0 root 2>/dev/null || true
  stop_file_system || return
  [[ ! -d /sys/module/lnet_selftest ]] || rmmod lnet_selftest || return
  local lnd
  for lnd in ko2iblnd ksocklnd; do
    [[ ! -d /sys/module/$lnd ]] || { lnetctl lnet unconfigure && rmmod "$lnd"; } || return
  done
}

centiseconds() {
  local uptime
  read -r uptime _ </proc/uptime
  echo "${uptime/./}"
}

# await_all FILE TEXT PID...: until that file in /proc has the text for each, or it has ended.
await_all() {
  local pid deadline=$((SECONDS + 60))
  for pid in "${@:3}"; do
    while [[ -e /proc/$pid && $(<"/proc/$pid/$1") != *"$2"* ]]; do
      ((SECONDS < deadline)) || return
      sleep 0.1
    done 2>/dev/null
  done
}

# ping_after_burst LIVE DEAD...: sends 18 pings to the dead NIDs, then one to the live NID, and prints
# when that is answered, in hundredths of a second from the first. Processes start too slowly here to
# make a burst, so each first waits for a byte from a pipe.
ping_after_burst() {
  local dead=("${@:2}") waiting=() index gate started status=0
  [[ -p /run/gate ]] || mkfifo /run/gate
  exec {gate}<>/run/gate
  for index in {0..17}; do
    { read -rN1 -u "$gate" && echo "ping --timeout 10 ${dead[index % ${#dead[@]}]}"; } | lnetctl &>/dev/null &
    waiting+=($!)
  done
  await_all stat '(lnetctl) S' "${waiting[@]}" || status=1
  started=$(centiseconds)
  printf '%18s' '' >&"$gate"
  exec {gate}>&-
  await_all stack lnet_ping "${waiting[@]}" || status=1
  lnetctl ping --timeout 120 "$1" | grep -q -- "- nid: $1" || status=1
  echo $(($(centiseconds) - started))
  wait "${waiting[@]}"
  return "$status"
}
