# shellcheck shell=bash
# How a step drives the nodes, and judges what they say.
KERNEL=$PEER@o2ib
ULNET=$SELF@o2ib
CLIENT=192.0.2.3
export LST_SESSION=1

connect_to_kernel_guests() {
  install_lustre lustre
  install -t /run/bin bin/ulnet
  until exec 7<>"/dev/tcp/$PEER/7000"; do sleep 1; done 2>/dev/null
  until exec 8<>"/dev/tcp/$CLIENT/7000"; do sleep 1; done 2>/dev/null
}

# kernel COMMAND...: runs it in the second guest.
kernel() {
  in_guest 7 "$@"
}

# client COMMAND...: runs it in the third, which only the steps in routed.sh and tune.sh use.
client() {
  in_guest 8 "$@"
}

# in_guest DESCRIPTOR COMMAND...
in_guest() {
  local line descriptor=$1
  shift
  echo "${*@Q}" >&"$descriptor"
  while IFS= read -r line <&"$descriptor"; do
    [[ $line != *'@status '* ]] || return "${line##*@status }"
    echo "$line"
  done
  fail "a kernel's guest has stopped; see b.console and c.console"
}

fail() {
  echo "failed: $*" >&2
  return 1
}

# run COMMAND...: logs it, and keeps what it printed in $output.
run() {
  local status=0
  echo "[$SECONDS s] \$ $*"
  output=$("$@" 2>&1) || status=$?
  [[ -z $output ]] || echo "$output"
  return "$status"
}

# refused COMMAND...: it must fail, with one line.
refused() {
  if run "$@"; then fail "it succeeded"; fi
  [[ $output != *$'\n'* ]] || fail "it said more than one line"
}

# says PATTERN...: the last command's output matches each.
says() {
  local pattern
  for pattern; do [[ $output =~ $pattern ]] || fail "expected /$pattern/"; done
}

# eventually COMMAND...: only a hang takes this long.
eventually() {
  local deadline=$((SECONDS + 120))
  until "$@"; do
    ((SECONDS < deadline)) || { fail "gave up on: $*"; return; }
    sleep 0.5
  done
}

start_kernel() {
  run kernel start_lnet "$@"
}

# start_ulnet [ARGUMENT...]: the daemon, as PID 12345, with $workers workers.
start_ulnet() {
  echo "[$SECONDS s] \$ ulnet serve --nid $ULNET $*"
  : >/run/daemon.log
  ulnet serve --nid "$ULNET" --workers "${workers:-1}" --verbose "$@" >/run/daemon.log 2>&1 7>&- 8>&- &
  daemon=$!
  eventually grep -q '^serving\|^ulnet: ' /run/daemon.log
  daemon_logged '^serving'
}

# daemon_logged PATTERN
daemon_logged() {
  grep -q "$1" /run/daemon.log || fail "the daemon has not logged /$1/"
}

# stop_ulnet [SIGNAL]
stop_ulnet() {
  local status=0
  [[ -n ${daemon:-} ]] || return 0
  kill "-${1:-TERM}" "$daemon" || true
  wait "$daemon" 2>/dev/null || status=$?
  daemon=
  cat /run/daemon.log
  [[ $status == 0 || ${1:-} == KILL ]] || fail "the daemon ended with $status"
}

# connections COUNT: the kernel has exactly that many with this guest. They are in $output.
connections() {
  output=$(kernel rdma resource show cm_id | sed -n "/state CONNECT .*dst-addr $SELF:/p")
  (($(grep -c . <<<"$output") == $1))
}

unprivileged() {
  setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
}

# provokes PATTERN: a line that this step puts in the kernel's log on purpose. It must appear.
provokes() {
  provoked+=("$1")
}

# tolerates PATTERN: the same, for a line that depends on timing or on the release.
tolerates() {
  tolerated+=("$1")
}

kernel_logs() {
  kernel dmesg --read-clear --notime && client dmesg --read-clear --notime
}

# Fails on any line from LNet, or sign of a kernel bug, that the step has not listed.
check_kernel_log() {
  local line pattern status=0
  local routine='HW NUMA nodes|(Added|Removed) LNI|Using (FastReg|FMR) for registration'
  routine+='|Active lazy portal 0 on exit'
  run kernel_logs
  for pattern in "${provoked[@]}"; do says "$pattern" || status=1; done
  # Linux takes a copy in 2.15's own brw client for an overflow, before anything is sent.
  output=$(sed '/field-spanning write .*crpc_bulk/,/end trace/d' <<<"$output")
  while read -r line; do
    [[ $line =~ LNet|Lustre|ASSERTION|BUG|Oops|WARNING|Call\ Trace ]] || continue
    for pattern in "$routine" "${provoked[@]}" "${tolerated[@]}"; do
      [[ ! $line =~ $pattern ]] || continue 2
    done
    fail "the kernel logged: $line" || status=1
  done <<<"$output"
  return "$status"
}

# Each step starts with no node running, and ends with the kernels' logs checked.
run_step() {
  provoked=() tolerated=()
  trap end_step EXIT
  "step_$1"
}

end_step() {
  local status=$?
  run client stop_lnet || status=1
  run kernel stop_lnet || status=1
  # Module options and `lnet configure --large` last until the module is unloaded.
  [[ -z ${changes_module:-} ]] || run kernel reload_lnet || status=1
  run stop_lnet || status=1
  stop_ulnet || status=1
  [[ -z ${other:-} ]] || { kill "$other" && wait "$other"; } || status=1
  # The next step's router is not the successor of this one's.
  rm -f /run/ulnet/*.neighbours
  check_kernel_log || status=1
  exit "$status"
}
