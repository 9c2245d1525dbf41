#!/bin/sh
# Fails unless the cases of tensieve-check reach every kernel of the CUDA back end, and every regime
# that its sources name.
set -eu
check=$1 library=$2 traced=$3 sources=$4
log=$traced/log

"$check" --device cuda --only /fill/ --quick || exit # with 77 if there is no device
cp -L "$library" "$traced"
: >"$log"
LD_LIBRARY_PATH=$traced "$(dirname "$0")/shards.sh" "$check" --device cuda --complete >>"$log" &
small=$!
status=0
LD_LIBRARY_PATH=$traced "$check" --device cuda --large --only /copy/ --only /index-long-axis >>"$log" ||
  status=1
wait $small || status=1
[ $status = 0 ] || grep -v '^has: \|^reached: ' "$log"

{
  sed -n 's/^has: //p' "$log" | grep -vx probe # which is only asked about
  grep -rhoz 'note_regime\(_if\)\?([[:space:]]*"[^"]*' "$sources" | sed -z 's/.*"//' | tr '\0' '\n'
} | sort -u >"$traced/known"
sed -n 's/^reached: //p' "$log" | sort -u >"$traced/reached"
echo "$(wc -l <"$traced/reached") of $(wc -l <"$traced/known") kernels and regimes were reached."
diff "$traced/known" "$traced/reached" && exit $status
