#!/bin/sh
# Runs cases that need scratch on a back end whose device seems to have no memory pools.
set -eu
check=$1 library=$2 folder=$3

"$check" --device cuda --only /fill/small/ --quick || exit # with 77 if there is no device
cp -L "$library" "$folder"
status=0
LD_LIBRARY_PATH=$folder "$check" --device cuda --complete --only /index_add/duplicates/ \
  --only /masked_select/small/ --only /masked_fill_grad/small/ >"$folder/log" || status=1
cat "$folder/log"
grep -q 'denies having memory pools' "$folder/log" && exit $status
