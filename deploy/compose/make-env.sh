#!/bin/sh
# Adds a random value for each credential that docker-compose.yml needs and the file lacks.
# Usage: make-env.sh [FILE], where the default is .env beside docker-compose.yml.
set -eu
file=${1:-"$(dirname "$0")/../../.env"}
umask 077
touch "$file"
if [ "$(tr -dc '\000' <"$file" | wc -c)" -ne 0 ]; then
  echo "$file is not UTF-8 text; save it as that first" >&2
  exit 1
fi
[ -z "$(tail -c 1 "$file")" ] || echo >>"$file"
for name in ADMIN_KEY AGENT_KEY METRICS_TOKEN ROUTE_PASSWORD EDGE_PASSWORD WORKER_PASSWORD BRIDGE_PASSWORD DEVICE_PASSWORD; do
  # nats-server would read a value that starts with a digit as a number.
  LC_ALL=C grep -Eq "^([^#=]*[^A-Za-z0-9_#=])?$name *= *[^[:space:]]" "$file" ||
    echo "$name=w$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >>"$file"
done
