#!/usr/bin/env bash
# Count each day once, add the days up, and get exactly what counting all the rows gives.
set -euo pipefail
digits=$(cd "$(dirname "$0")" && pwd)/digits.csv
cd "$(mktemp -d)"

for day in 2026-03-01 2026-03-02 2026-03-03; do
  grep -e '^y,' -e ",$day," "$digits" | crosstally tally - y yhat --by ink --id "$day" -o "$day.tally.parquet"
done
crosstally merge '2026-03-*.tally.parquet' -o march.tally.parquet
# The total lists its days, so this adds nothing.
crosstally merge march.tally.parquet 2026-03-03.tally.parquet -o march.tally.parquet

diff <(crosstally report march.tally.parquet --format csv) <(crosstally report "$digits" y yhat --by ink --format csv)
echo "The merged month equals counting all rows."
