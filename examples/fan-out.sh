#!/bin/sh
# Gives one agent several tasks at once, and prints the answers in the tasks' order.
#   examples/fan-out.sh scout "Where is the config parsed?" "Where is mail acknowledged?"
set -eu
agent=${1:?give an agent, and then the tasks}
shift
ids=
for task; do
    ids="$ids $(printf %s "$task" | mailbus delegate --agents "$(dirname "$0")/agents" -- "$agent" -)"
done
exec mailbus wait $ids
