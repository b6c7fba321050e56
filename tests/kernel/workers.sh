# shellcheck shell=bash
# The steps in which the daemon has two workers.
# shellcheck disable=SC2034,SC2317 # The helpers use the variables; the steps are called by name.

# shares FIRST SECOND [CTL-OPTION...]: the workers' numbers of messages match these patterns.
shares() {
  run ulnet ctl "${@:3}" stats show
  says "messages: $1"$'\n'".*messages: $2\$" 'drop_count: 0'
}

# Another process is the first peer, so that the kernel is not with the worker that has the console.
serve_kernel_from_second_worker() {
  workers=2
  start_ulnet
  run ulnet selftest --to "$ULNET" --test ping --seconds 0.5 --timeout 60 --json
  local side
  for side in kernel ulnet; do
    begin_session "$side"
    batch kernel ulnet 2 "${EVERY_SIZE[@]}"
    batch ulnet kernel 2 "${EVERY_SIZE[@]}"
    lst stat --count 1 --delay 1 ulnet
    says 'LNet Rates of ulnet'
    end_session
  done
  daemon_pings
  shares '[1-9][0-9]*' '[1-9][0-9]{2,}'
}

step_workers() {
  start_kernel
  serve_kernel_from_second_worker
}

step_tcp_workers() {
  use_tcp
  start_tcp_kernel
  serve_kernel_from_second_worker
}

# The kernel's second NID is first given to the other worker, and its push brings them together.
step_workers_rails() {
  local second=${PEER}0@o2ib
  tolerates "($KERNEL|$second) rejected: consumer|in recovery .*: ($KERNEL|$second|$ULNET)$"
  kernel ip address replace "${PEER}0/24" dev eth0 label eth0:1
  start_kernel
  run kernel lnetctl net add --net o2ib --if eth0:1
  workers=2
  start_ulnet
  daemon_pings
  run ulnet ctl ping "$second"
  run ulnet ctl stats show
  says 'connections: 1.*connections: 1'
  # Before the load, since a message that is under way on the connection that moves fails.
  run kernel lnetctl discover "$ULNET"
  flood
  run ulnet ctl stats show
  says 'connections: 2.*connections: 0' 'drop_count: 0'
  # Soft-RoCE never drains a queue pair whose address has gone, and the kernel would wait for it.
  stop_ulnet
  run kernel stop_lnet
  kernel ip address delete "${PEER}0/24" dev eth0
}

# The server connects first and the kernel second, so every message crosses between the workers.
step_workers_router() {
  workers=2
  through_our_router
  shares '[1-9][0-9]{2,}' '[1-9][0-9]{2,}' --name router
  leave_our_router
}
