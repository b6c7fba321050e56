# shellcheck shell=bash
# Starts and stops kernel LNet, in a guest.
export PATH=/run/bin:$PATH LD_LIBRARY_PATH=/run/bin LST_SESSION=1

# install_lustre LINKS: the share is slow, and modules are loaded many times.
install_lustre() {
  install -Dt /run/bin "$1"/{*.ko,lnetctl,lst} "$1"/lib/*.so.*
}

load() {
  local needed
  [[ ! -d /sys/module/$1 ]] || return 0
  for needed in $(modinfo -F depends "/run/bin/$1.ko" | tr , ' '); do
    [[ -d /sys/module/$needed ]] || modprobe "$needed" || return
  done
  insmod "/run/bin/$1.ko" "${@:2}"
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
    lnetctl lnet configure && lnetctl net add --net tcp --if eth0 && load lnet_selftest
}

# A router that is enabled later says for 110 s that it is none.
start_router() {
  stop_lnet && rmmod lnet 2>/dev/null
  load libcfs libcfs_console_ratelimit=0 &&
    load lnet 'networks="o2ib(eth0),tcp(eth0)"' forwarding=enabled large_router_buffers=64 &&
    load ko2iblnd && load ksocklnd skip_mr_route_setup=1 && lnetctl lnet configure --all
}

stop_lnet() {
  [[ ! -d /sys/module/lnet_selftest ]] || rmmod lnet_selftest || return
  local lnd
  for lnd in ko2iblnd ksocklnd; do
    [[ ! -d /sys/module/$lnd ]] || { lnetctl lnet unconfigure && rmmod "$lnd"; } || return
  done
}
