#!/usr/bin/env bash
# What sanity-lnet.sh needs of Lustre's test framework, for nodes that are namespaces and have no file system.
# shellcheck disable=SC2034 # The script reads the variables.

version_code() {
  local major minor patch
  IFS='._-' read -r major minor patch _ <<<"${1#v}"
  echo $((major << 16 | minor << 8 | patch))
}

init_test_env() {
  TESTSUITE=sanity-lnet NETTYPE=tcp LNETLND=socklnd/ksocklnd VERBOSE=true FORCE_LARGE_NID=false
  LNETCTL=lnetctl LCTL=lctl LUSTRE_RMMOD='modules unload'
  MDS1_VERSION=$(version_code 2.17.0) LINUX_VERSION_CODE=$(version_code "$(uname -r)")
}

# There is no file system, and each case has a run of the script to itself.
init_logging() { :; }
build_test_filter() { :; }
always_except() { :; }
cleanupall() { :; }
complete_test() { :; }
exit_status() { :; }
is_mounted() { false; }
stack_trap() { trap -- "$1" "$2"; }

# Cases and their results.

log() { echo "$*"; }

# The first verdict stands, even if it was reached in a subshell.
conclude() {
  echo "$1 $ONLY ${*:2}"
  [[ -f $TMP/result ]] || echo "$1 $ONLY ${*:2}" >"$TMP/result"
}

error() { conclude FAIL "$@" && exit 1; }
skip() { conclude SKIP "$@" && exit 0; }
skip_env() { skip "$@"; }

run_test() {
  [[ $1 == "$ONLY" ]] || return 0
  testnum=$1
  if ("test_$1"); then conclude PASS "$2"; else conclude FAIL "it returned $?"; fi
}

verify_compare_yaml() {
  python3 -c 'import sys, yaml
one, other = (yaml.safe_load(open(name)) for name in sys.argv[1:])
sys.exit(one != other)' "$1" "$2"
}

ip_is_v4() { [[ $1 =~ ^([0-9]{1,3}\.){3}[0-9]{1,3}$ ]]; }
ip_is_v6() { [[ $1 =~ ^[0-9a-f]*(:[0-9a-f]*){2,7}$ ]]; }

# Nodes.

comma_list() { xargs <<<"$*" | tr ' ' ,; }
remote_nodes_list() { echo node2,node3,node4; }

# The script escapes its commands for a remote shell that finds them between double quotes.
do_nodes() {
  [[ $1 != --* ]] || shift
  pdsh -w "$1" "bash -c \"${*:2}\""
}

do_node() { do_nodes "$@"; }
do_nodesv() { do_nodes "$@"; }

do_rpc_nodes() {
  [[ $1 != --* ]] || shift
  do_nodes "$1" ". $LUSTRE/tests/test-framework.sh; ${*:2}"
}

# NODE COMMAND OUTPUT [SECONDS]
wait_update() {
  local output deadline=$((SECONDS + ${4:-90}))
  until output=$(do_node "$1" "$2") || true; [[ $output == "$3" ]]; do
    ((SECONDS <= deadline)) || { echo "waited for '$3', and still have '$output'" && return 1; }
    sleep 0.5
  done
}

# LNet.

do_lnetctl() { echo "lnetctl $*" && lnetctl "$@"; }
do_lctl() { echo "lctl $*" && lctl "$@"; }
lnet_if_list() { lnetctl net show | awk '$1 == "0:" {print $2}' | uniq | xargs; }
dmesg() { cat "$TMP/$HOSTNAME.log"; }
module_loaded() { lsmod | grep -qw "$1"; }
load_module() { modules load "${1##*/}" "${@:2}"; }
unload_modules_local() { modules unload; }
unload_modules() { modules unload; }

load_lnet() {
  if [[ $1 == config_on_load=1 ]]; then
    modules load lnet && lnetctl lnet configure --all
  else
    modules load lnet "$@"
  fi
}
