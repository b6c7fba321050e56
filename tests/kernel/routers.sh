# shellcheck shell=bash
# The steps with a router, ours or the kernel's, between o2ib and tcp.
# shellcheck disable=SC2034,SC2317 # The helpers use the variables; the steps are called by name.

# also_serve NAME ARGUMENT...: a second daemon in this guest, as $other, until the step ends.
also_serve() {
  : >"/run/$1.log"
  ulnet serve --name "$1" "${@:2}" >"/run/$1.log" 2>&1 7>&- 8>&- &
  other=$!
  eventually grep -q '^serving' "/run/$1.log"
}

# kernel_route_is STATE
kernel_route_is() {
  run kernel lnetctl route show -v && [[ $output == *"state: $1"* ]]
}

# The server is behind our router, on addresses that only this guest has.
through_our_router() {
  local far=198.51.100.1@tcp1 server=198.51.100.2@tcp1 router=$ULNET
  ip address replace "${far%@*}/32" dev lo
  ip address replace "${server%@*}/32" dev lo
  provokes 'route to tcp1 through .* has gone from up to down|routing feature is not turned on'
  # A new router reports a network down until it has heard something there.
  tolerates 'route to tcp1 through .* has gone from down to up'
  start_kernel
  start_ulnet --nid "$far" --routing --name router
  also_serve server --nid "$server" --route "o2ib:$far"
  run kernel lnetctl route add --net tcp1 --gateway "$router" --hop 1
  eventually kernel_route_is up
  run kernel lnetctl ping "$server"
  says "nid: $server"

  ULNET=$server
  begin_session kernel
  batch kernel ulnet 2 "${EVERY_SIZE[@]}"
  batch ulnet kernel 2 "${EVERY_SIZE[@]}"
  end_session
  run ulnet ctl --name router stats show
  says 'route_count: [1-9][0-9]{2}' 'drop_count: 0'

  # The kernel hears of a drain from a push, long before its next check.
  run ulnet ctl --name router routing drain
  eventually kernel_route_is down
}

# 2.15 can fail an assertion if it is unconfigured while it is connected.
leave_our_router() {
  run kernel lnetctl route del --net tcp1 --gateway "$SELF@o2ib"
  stop_ulnet
  eventually connections 0
}

step_our_router() {
  through_our_router
  leave_our_router
}

# A kernel router takes a network for dead after 110 s without a ping from it.
step_kernel_router() {
  local near=$PEER@o2ib far=$PEER@tcp server=$SELF@tcp test seconds
  use_tcp
  tolerates 'Message forwarding enabled'
  tolerates 'large_router_buffers=64 less than recommended'
  run kernel start_router 'o2ib(eth0),tcp(eth0)'
  ULNET=$server
  start_ulnet --route "o2ib:$far"
  run ulnet ping --trace --route "tcp:$near" "$server"
  says "$near" "$server"
  for test in read:5 write:125; do
    seconds=${test#*:}
    run ulnet selftest --route "tcp:$near" --to "$server" --test "${test%:*}" --size 1M \
      --concurrency 2 --check full --seconds "$seconds" --timeout 60 --json
    says '"rpcs":[1-9][0-9]*,"errors":0,'
  done
  run ulnet ctl route show -v
  says 'state: up'
  run kernel lnetctl net show
  [[ $output != *'status: down'* ]] || fail "the router has marked a network down"
  run kernel lnetctl stats show
  says 'route_count: [1-9][0-9]{2}'
}
