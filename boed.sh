#!/bin/sh
# Run boed from this checkout, setting up .venv the first time. `./boed.sh test` runs the tests.
set -eu
root=$(cd "$(dirname "$0")" && pwd)
venv=${BOED_VENV:-$root/.venv}
extra=
[ "${1:-}" = test ] && extra='[test]'

# The stamp is a copy of pyproject.toml, so that a changed dependency is installed.
if ! cmp -s "$root/pyproject.toml" "$venv/installed$extra"; then
  echo "Setting up $venv" >&2
  [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root$extra" >&2
  cp "$root/pyproject.toml" "$venv/installed$extra"
fi

if [ -n "$extra" ]; then
  shift
  cd "$root"
  "$venv/bin/lint-imports" --no-cache >/dev/null || "$venv/bin/lint-imports" --no-cache
  exec "$venv/bin/python" -m pytest --numprocesses 2 "$@"
fi
exec "$venv/bin/boed" "$@"
