# shellcheck shell=bash
# The steps with one address on two nets, with IPv6, and with the ports of tcp.
# shellcheck disable=SC2034,SC2317 # The helpers use the variables; the steps are called by name.

# on_two_nets TYPE: the second net goes on working when the one that listened is gone.
on_two_nets() {
  local net
  run kernel add_net "${1}1" eth0
  start_ulnet --nid "$SELF@${1}1"
  for net in "${1}1" "$1"; do
    KERNEL=$PEER@$net ULNET=$SELF@$net
    kernel_pings
    daemon_pings
  done
  run kernel lnetctl discover "$ULNET"
  says "nid: $SELF@${1}1"
  flood
  daemon_logged "$PEER@${1}1"
  run ulnet ctl net del --net "$1"
  run kernel stop_lnet
  run kernel start_lnet_on "${1}1"
  ULNET=$SELF@${1}1 kernel_pings
}

step_two_nets() {
  # The kernel's console reaches its own node over the device, which can fail between two NIDs.
  tolerates "$PEER@o2ib1? rejected: consumer|in recovery .*: ($PEER|$SELF)@o2ib1?$"
  start_kernel
  on_two_nets o2ib
}

step_tcp_two_nets() {
  use_tcp
  tolerates "in recovery .*: ($PEER|$SELF)@tcp1?$"
  start_tcp_kernel
  on_two_nets tcp
}

# The side that closes first keeps its sockets in TIME-WAIT.
port_is_in_time_wait() {
  run kernel ss -Htn state time-wait sport 988 && [[ -n $output ]]
}

step_tcp_takeover() {
  use_tcp
  start_tcp_kernel
  start_ulnet
  daemon_pings
  run kernel stop_lnet
  eventually port_is_in_time_wait
  run kernel serve_in_background --nid "$KERNEL"
  daemon_pings
  run kernel stop_serving
  start_tcp_kernel
  daemon_pings
}

needs_lnet_parameter() {
  modinfo -p /run/bin/lnet.ko | grep "^$1:" >/dev/null || skip "this release has no $1"
}

step_tcp_bulk_port() {
  local connect
  needs_lnet_parameter accept_port_bulk
  use_tcp
  tolerates 'Accept secure, port 989'
  changes_module=1
  run kernel reload_lnet accept_port_bulk=989
  start_tcp_kernel
  for connect in kernel_pings daemon_pings; do
    start_ulnet --set accept_port_bulk=989
    "$connect"
    eventually sockets 1
    eventually sockets 2 989
    stop_ulnet
    eventually sockets 0
  done
}

use_ipv6() {
  grep -q -- --large /run/bin/lnetctl || skip "this release has no large NIDs"
  tolerates_tcp
  changes_module=1 KERNEL=2001:db8::2@tcp ULNET=2001:db8::1@tcp
  ip address replace "${ULNET%@*}/64" dev eth0 nodad
  kernel ip address replace "${KERNEL%@*}/64" dev eth0 nodad
}

step_ipv6() {
  use_ipv6
  run kernel start_lnet_on_ipv6
  run ulnet ping "$KERNEL"
  says "$KERNEL answered over tcp" "$KERNEL up"
  start_ulnet
  daemon_pings
  run ulnet ctl discover "$KERNEL"
  says "primary nid: $KERNEL" 'Multi-Rail: [Tt]rue'
  stop_ulnet
  start_ulnet --nid "$SELF@tcp1"
  kernel_pings
  run kernel lnetctl discover "$ULNET"
  says "primary nid: $ULNET" "nid: $SELF@tcp1"
  # Each learns of the other's new NID from a push.
  run ulnet ctl net add --nid "${ULNET}2"
  eventually lists 3 kernel lnetctl peer show --nid "$ULNET"
  run kernel add_net tcp2 eth0
  eventually lists 2 ulnet ctl peer show --nid "$KERNEL"
  says "nid: ${KERNEL}2"
}

step_ipv6_our_router() {
  local far=2001:db8:1::1@tcp1 server=2001:db8:1::2@tcp1
  use_ipv6
  tolerates 'route to tcp1 through .* has gone from'
  ip address replace "${far%@*}/128" dev lo
  ip address replace "${server%@*}/128" dev lo
  run kernel start_lnet_on_ipv6
  start_ulnet --nid "$far" --routing --name router
  also_serve server --nid "$server" --route "tcp:$far"
  run kernel lnetctl route add --net tcp1 --gateway "$ULNET" --hop 1
  eventually kernel_route_is up
  run kernel lnetctl discover "$server"
  says "primary nid: $server"
  run ulnet ctl --name server ping "$KERNEL"
  says "- nid: $KERNEL"
  run ulnet ctl --name router stats show
  says 'route_count: [1-9]' 'drop_count: 0'
}

step_ipv6_kernel_router() {
  local server=2001:db8::3@tcp1 test
  use_ipv6
  provokes 'Message forwarding enabled'
  tolerates 'large_router_buffers=64 less than recommended'
  ip address replace "${server%@*}/64" dev eth0 nodad
  run kernel start_router 'tcp(eth0),tcp1(eth0)' --large
  ULNET=$server start_ulnet --route "tcp:${KERNEL}1"
  for test in read write; do
    run ulnet selftest --nid "$ULNET" --route "tcp1:$KERNEL" --to "$server" --test "$test" --size 1M \
      --check full --seconds 3 --timeout 60 --json
    says '"rpcs":[1-9][0-9]*,"errors":0,'
  done
  run kernel lnetctl stats show
  says 'route_count: [1-9][0-9]'
}
