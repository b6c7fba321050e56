#!/usr/bin/env bash
# Prints "ADDRESS INTERFACE" of this host, followed by "DEVICE PORT RATE" if that is on an RDMA device.
#
#   find-port.sh [TOWARDS]
#
# The address is the one that reaches TOWARDS. Without that it is the first on an RDMA device, or
# else the one that ssh connected to.
set -u
shopt -s nullglob
PATH=$PATH:/usr/sbin:/sbin

# port_of INTERFACE
port_of() {
  local link=/sys/class/net/$1 port gid name device number
  for port in /sys/class/infiniband/*/ports/*; do
    device=${port%/ports/*} number=${port##*/}
    if [[ $(<"$port/link_layer") == InfiniBand ]]; then
      # An IPoIB address ends with the port's GUID.
      gid=$(tr -d : <"$port/gids/0")
      [[ $(tr -d : <"$link/address") == *"${gid:16}" ]] || continue
    else
      # Entries that are not in use cannot be read.
      name=$(cat "$port"/gid_attrs/ndevs/* </dev/null 2>/dev/null | grep -Fx "$1")
      [[ -n $name ]] || continue
    fi
    echo "${device##*/} $number $(<"$port/rate")"
    return
  done
  return 1
}

# A line of "INTERFACE ADDRESS" each.
addresses() { ip -4 -oneline address show up | awk '{sub("/.*", "", $4); print $2, $4}'; }

if (($#)); then
  wanted=$(ip -4 -oneline route get "$1" | sed -n 's/.* src \([0-9.]*\).*/\1/p')
else
  read -r _ _ wanted _ <<<"${SSH_CONNECTION:-}"
  while read -r interface address; do
    port_of "$interface" >/dev/null && wanted=$address && break
  done < <(addresses)
fi
interface=$(addresses | awk -v wanted="$wanted" '$2 == wanted {print $1; exit}')
if [[ -z $interface ]]; then
  echo "no IPv4 address of this host fits ${1:-an RDMA device or the ssh connection}; check --address" >&2
  exit 1
fi
echo "$wanted $interface $(port_of "$interface")"
