#!/bin/sh
# Makes the accounts from the environment, and starts the broker.
# The simulated devices share a password. Give each real one its own.
set -eu
umask 077
{
  echo "bridge:$BRIDGE_PASSWORD"
  for number in $(seq "$DEVICES"); do echo "thermostat-$number:$DEVICE_PASSWORD"; done
} >/mosquitto/data/passwords
mosquitto_passwd -U /mosquitto/data/passwords
exec mosquitto -c /mosquitto/config/mosquitto.conf
