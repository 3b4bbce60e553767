#!/bin/sh
# The clang inside the wheel's `cc` extra, with the flags of an ordinary C compiler.
for word; do
  shift
  case $word in
    -march=x86*) word=-march=$(echo "${word#*=}" | tr - _) ;;
    -v) continue ;; # it prints random names, which would defeat tecc's cache
  esac
  set -- "$@" "$word"
done
# Zig would keep a copy of every object, and so of the weights.
ZIG_LOCAL_CACHE_DIR=$(mktemp -d) || exit
export ZIG_LOCAL_CACHE_DIR
trap 'rm -rf "$ZIG_LOCAL_CACHE_DIR"' EXIT
trap 'exit 1' INT TERM
"$TECC_ZIG" cc -target x86_64-linux-gnu.2.17 -fno-sanitize=undefined -g0 "$@"
