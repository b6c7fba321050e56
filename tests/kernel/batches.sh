# shellcheck shell=bash
# Runs lst batches from either console, and checks them against the kernel's own byte counters.
REQUEST_BYTES=160

# Each test is "LOOPS BYTES TEST...". Small ones loop often enough to show in the counters.
EVERY_SIZE=("32 0 ping")
for direction in read write; do
  EVERY_SIZE+=(
    "16 1024 brw $direction check=full size=1K"
    "8 4096 brw $direction check=full size=4K"
    "1 1048576 brw $direction check=full size=1M"
    "1 1048064 brw $direction check=full size=1048064 off=512"
  )
done
unset direction

# lst ARGUMENT...: on $console, which is kernel or ulnet.
lst() {
  run "$console" lst "$@"
}

# Sets $sent and $received.
count_kernel_bytes() {
  read -r _ _ _ _ _ _ _ sent received _ <<<"$(kernel cat /sys/kernel/debug/lnet/stats)"
}

batch_has_stopped() {
  lst query "$1" && [[ $output == *'is stopped'* ]]
}

begin_session() {
  console=$1 batches=0
  lst new_session test
  lst add_group kernel "$KERNEL"
  lst add_group ulnet "$ULNET"
}

end_session() {
  local node
  for node in kernel ulnet; do
    lst show_error "$node"
    says 'Total 0 error nodes'
  done
  lst end_session
}

# batch FROM TO CONCURRENCY TEST...: as much must be read as written, so that the kernel both sends
# and receives half of the bulk bytes.
batch() {
  local name=b$((++batches)) test loops bytes words least=0 sent received distribute=1:1
  [[ $1 != mixed ]] || distribute=1:2
  lst add_batch "$name"
  for test in "${@:4}"; do
    read -r loops bytes words <<<"$test"
    # shellcheck disable=SC2086 # Each word is an argument.
    lst add_test --batch "$name" --from "$1" --to "$2" --distribute "$distribute" \
      --concurrency "$3" --loop "$loops" $words
    least=$((least + $3 * loops * (REQUEST_BYTES + bytes / 2)))
  done
  # The kernel is a client of ours, a server of ours, and both to itself.
  [[ $1 != mixed ]] || least=$((least * 4))
  count_kernel_bytes
  local sent_before=$sent received_before=$received
  lst run "$name"
  eventually batch_has_stopped "$name"
  count_kernel_bytes
  sent=$((sent - sent_before)) received=$((received - received_before))
  echo "the kernel sent $sent bytes and received $received; the tests make $least each way"
  ((sent >= least && received >= least)) || fail "some of the traffic did not run"
}

# every_size CONSOLE: with our node as server, as client, and in one group with the kernel.
every_size() {
  begin_session "$1"
  batch kernel ulnet 2 "${EVERY_SIZE[@]}"
  batch ulnet kernel 2 "${EVERY_SIZE[@]}"
  lst add_group mixed "$KERNEL" "$ULNET"
  batch mixed mixed 1 "${EVERY_SIZE[@]}"
  end_session
}

# More requests at once than any depth here, in both directions, with every kind of o2ib message.
flood() {
  local tests=("1 8192 brw "{read,write}" check=full size=8K")
  begin_session kernel
  batch kernel ulnet 40 "${tests[@]}"
  batch ulnet kernel 40 "${tests[@]}"
  end_session
}
