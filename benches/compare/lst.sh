#!/usr/bin/env bash
# One side of a kernel selftest, in a guest. The client prints `lst stat` and `lst show_error`.
#
#   lst.sh LINKS OPTIONS                                    the server
#   lst.sh LINKS OPTIONS SERVER SECONDS CONCURRENCY TEST... the client
#
# LINKS is what tests/kernel/link-tree made, and OPTIONS are ko2iblnd's.
set -euo pipefail
[[ -n ${GUEST:-} ]] || { echo "Lustre's modules are loaded only in a guest" >&2 && exit 2; }
# shellcheck source=tests/kernel/modules.sh
source "${BASH_SOURCE[0]%/*}/../../tests/kernel/modules.sh"

[[ -e /run/bin/lst ]] || install_lustre "$1"
# The modules stay from run to run, unless the options change.
if [[ ! -e /run/ko2iblnd.options || $(</run/ko2iblnd.options) != "$2" ]]; then
  rm -f /run/ko2iblnd.options
  stop_lnet
  # shellcheck disable=SC2086 # Each word is an option.
  start_lnet $2
  echo "$2" >/run/ko2iblnd.options
fi
if (($# == 2)); then
  echo serving
  exec sleep infinity
fi

lst new_session --force compare
trap 'lst end_session' EXIT
lst add_group client "$SELF@o2ib"
lst add_group server "$3@o2ib"
lst add_batch load
lst add_test --batch load --from client --to server --concurrency "$5" "${@:6}"
lst run load
lst stat --delay "$4" --count 1 client
lst stop load
lst show_error client server
