#!/bin/sh
# Prints the mail that an address has claimed, oldest first, as one JSON object a line.
# It needs nothing of mailbus: names sort by time, and a file in cur/ is whole and never changes.
#   examples/read-cur.sh ADDRESS
root=${MAILBUS_ROOT:-${XDG_STATE_HOME:-$HOME/.local/state}/mailbus}
for file in "$root/${1:?give an address}"/cur/*.json; do
    [ -f "$file" ] || continue
    tr -d '\r\n' <"$file"
    echo
done
