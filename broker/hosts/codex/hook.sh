# Codex runs this before each prompt and tool call. Python starts only if something may hold it.
[ -d "$MAILBUS_CODEX_DESK/$1" ] || { echo "mailbus has gone from this session." >&2; exit 2; }
for reason in "$MAILBUS_CODEX_DESK/$1"/*; do
    [ -e "$reason" ] && exec "$MAILBUS_PYTHON" -I -S "${0%/*}/hook.py" "$MAILBUS_CODEX_DESK/hooks"
done
exit 0
