# shellcheck shell=bash
# The steps over tcp. Each has the other steps' helpers, with both NIDs on that net.
# shellcheck disable=SC2034,SC2317 # The helpers use the variables; the steps are called by name.

use_tcp() {
  KERNEL=$PEER@tcp ULNET=$SELF@tcp
  tolerates_tcp
}

tolerates_tcp() {
  # When a peer goes away, whatever the kernel was reading ends with it.
  tolerates 'Error -(104|32) (reading|on read|on write)|Completing partial receive'
  tolerates 'Accept (secure|all), port 988'
  # 2.17 says so whenever it removes a tcp interface.
  tolerates 'lnet_acceptor_remove_socket.* not found'
}

# start_tcp_kernel [OPTION...]: the options are ksocklnd's.
start_tcp_kernel() {
  run kernel start_lnet_on_tcp "$@"
}

# sockets COUNT [PORT]: the kernel has exactly that many LNet connections with this guest.
sockets() {
  output=$(kernel ss -Htn state established "dst $SELF and ( sport ${2:-988} or dport ${2:-988} )")
  (($(grep -c . <<<"$output") == $1))
}

step_tcp_ping() {
  use_tcp
  provokes 'insecure port'
  start_tcp_kernel
  run ulnet ping "$KERNEL"
  says "$KERNEL answered over tcp" "$KERNEL up"
  refused unprivileged ulnet ping "$KERNEL"
  says CAP_NET_BIND_SERVICE
  refused kernel ulnet serve --nid "$KERNEL"
  says 'the port is in use' 'kernel LNet'
  eventually sockets 0
  start_ulnet
  daemon_pings
  eventually sockets 3
  # A second process of the address is a peer of its own, and disturbs nothing.
  run ulnet ping "$KERNEL"
  eventually sockets 3
  stop_ulnet
  eventually sockets 0
  start_ulnet
  kernel_pings
  eventually sockets 3
  run kernel lnetctl discover "$ULNET"
  says "primary nid: $ULNET" 'Multi-Rail: [Tt]rue'
}

# The kernel connects, and asks for zero-copy ACKs.
step_tcp_kernel_console() {
  use_tcp
  start_tcp_kernel
  start_ulnet
  every_size kernel
  sockets 3
}

step_tcp_our_console() {
  use_tcp
  start_tcp_kernel
  start_ulnet
  every_size ulnet
  sockets 3
}

# With a second NID to resend to, each of our messages asks for a zero-copy ACK.
step_tcp_receipts() {
  use_tcp
  tolerates "in recovery .*: ($KERNEL|${PEER}0@tcp)$"
  kernel ip address replace "${PEER}0/24" dev eth0 label eth0:1
  start_tcp_kernel
  run kernel add_net tcp eth0:1
  start_ulnet
  run ulnet ctl discover "$KERNEL"
  says "nid: ${PEER}0@tcp"
  flood
  if grep WARN /run/daemon.log; then fail "the daemon has complained"; fi
  run kernel stop_lnet
  kernel ip address delete "${PEER}0/24" dev eth0
}

step_tcp_conns_per_peer() {
  use_tcp
  tolerates 'Not creating conn'
  start_tcp_kernel conns_per_peer=3
  start_ulnet
  kernel_pings
  eventually sockets 7
  flood
  stop_ulnet
  eventually sockets 0
  # The kernel refuses the fourth of each type.
  start_ulnet --set conns_per_peer=4
  daemon_pings
  eventually sockets 7
  flood
}

step_tcp_restart() {
  local connect
  use_tcp
  start_tcp_kernel
  start_ulnet
  kernel_pings
  for connect in kernel_pings daemon_pings; do
    stop_ulnet KILL
    start_ulnet
    "$connect"
    eventually sockets 3
    run kernel stop_lnet
    start_tcp_kernel
    "$connect"
    eventually sockets 3
  done
  flood
}
