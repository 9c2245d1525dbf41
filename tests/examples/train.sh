#!/bin/sh
# train.sh PROGRAM TEXT DEVICE: the C training example learns, repeats itself, and refuses bad files.
set -eu
program=$1 text=$2 device=$3
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

if ! TENSIEVE_THREADS=1 "$program" "$text" "$device" >"$folder/first" 2>"$folder/error"; then
  cat "$folder/error"
  if grep -q "back end is absent" "$folder/error"; then exit 77; else exit 1; fi
fi
cat "$folder/first"
awk '/loss/ { if (!first) first = $4; last = $4 } END { exit !(last > 0 && last < 0.7 * first) }' \
  "$folder/first"
grep -q '^weights [0-9a-f]\{16\}$' "$folder/first"
TENSIEVE_THREADS=2 "$program" "$text" "$device" | cmp - "$folder/first"

refuses() {
  if "$program" "$folder/$1" "$device" 2>"$folder/error"; then exit 1; fi
  grep "$1: $2" "$folder/error"
}
: >"$folder/empty"
head -c 255 "$text" >"$folder/tiny"
refuses missing "No such file"
refuses empty "the file is empty"
refuses tiny "the file is too short"
refuses . "Is a directory"
