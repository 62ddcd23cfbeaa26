#!/usr/bin/env bash
# Do what a new user does with the peergrad of the environment given. Each run has a threshold.
set -euo pipefail
PATH="$(cd "$1" && pwd)/bin:$PATH"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"

peergrad --version
peergrad --help >/dev/null
commands="$(python -c 'from peergrad.cli import COMMANDS; print(COMMANDS)')"
for command in $commands; do
    peergrad "$command" --help >/dev/null
done

peergrad init
cat >>scenario.toml <<'TOML'
[expect]
status = "== finished"
gain_db = ">= 7"
TOML
peergrad run scenario.toml --rounds 1000 --headless --out live

python - >table.csv <<'PYTHON'
import random

random.seed(1)
print("flow,heat,site,state")
for _ in range(2000):
    flow, heat, site = random.gauss(0, 1), random.gauss(0, 1), random.choice(["mill", "dam"])
    state = "worn" if flow + heat + (site == "dam") > 0.5 else "sound"
    print(flow, 60 + 9 * heat, site, state, sep=",")
PYTHON
cat >table.toml <<'TOML'
[data]
source = "table.csv"
test = 0.2

[[faults]]
kind = "loss"
probability = 0.2

[expect]
status = "== finished"
test.accuracy = ">= 0.95"
TOML
peergrad run table.toml --nodes 4 --rounds 600 --headless --out table

peergrad report table
test -s table/report.html

peergrad export table
test -s model.onnx

peergrad predict table table.csv --out predictions.csv
right="$(paste -d, predictions.csv table.csv | tr -d '\r' | awk -F, '$2 == $NF' | wc -l)"
echo "$right of 2000 predictions are right."
test "$right" -ge 1900
