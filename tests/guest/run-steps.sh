# shellcheck shell=bash
# What the scripts that run in guests share.
export PATH=$PWD/bin:$PATH

# shellcheck source=/dev/null
source settings

# From here on, the device behaves as the card of that name.
become() {
  # The build directory may be closed to other users.
  [[ -e $TMPDIR/card-shim.so ]] || install -m 755 card-shim.so "$TMPDIR"
  export ULNET_CARD=$1 LD_PRELOAD=$TMPDIR/card-shim.so
}
[[ -z ${ULNET_CARD:-} ]] || become "$ULNET_CARD"

# Runs the ignored tests of a binary that match the filters. Fails if any fails or none matches.
tests() {
  "$@" --ignored --test-threads=1 2>&1 | tee "$TMPDIR/report"
  grep -q '^test result: ok\. [1-9]' "$TMPDIR/report"
}

# skip REASON: ends a step that cannot run here.
SKIPPED=77
skip() {
  echo "SKIPPED, because $1"
  exit "$SKIPPED"
}

# run_steps DEFAULT...: calls `run_step NAME` for each selected step. A step stops at its first
# failed command. Fails if any step did.
run_steps() {
  local selected name status failed=0
  read -rd '' -a selected <step-names
  ((${#selected[@]})) || selected=("$@")
  for name in "${selected[@]}"; do
    # Not inside `if` or `||`, where bash would ignore -e.
    (
      set -e
      run_step "$name"
    )
    status=$?
    case $status in
      0) echo "--- passed: $name" ;;
      "$SKIPPED") echo "--- skipped: $name" ;;
      *) echo "--- FAILED: $name"; failed=1 ;;
    esac
  done
  return "$failed"
}
