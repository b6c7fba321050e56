#!/usr/bin/env bash
# A guest that has kernel LNet. It runs each line that ulnet's guest sends over their link, and
# answers with the output, and then "@status N".
# shellcheck source=tests/kernel/modules.sh
source modules.sh
if [[ ${1:-} != connected ]]; then
  install_lustre lustre
  install -t /run/bin bin/ulnet
  dmesg --clear
  exec busybox nc -l -p 7000 -e bash kernel-guest.sh connected
fi

while read -r line; do
  eval "$line" </dev/null 2>&1
  echo "@status $?"
done
