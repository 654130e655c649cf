#!/usr/bin/env bash
# Sets everything up, then runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/../jobs/setup.sh" test
cd "$root"
exec python -m pytest "$@"
