# Source this to enter .venv, making it first if need be. Its argument is a list of extras, such as "test,lint".
# The site's MPI is used if there is one. Otherwise, or with HPCREADER_MPI=mpich, the mpich wheel is installed.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${HPCREADER_VENV:-$root/.venv}
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
source "$venv/bin/activate"
echo "Installing into $venv; the first time, torch takes some minutes." >&2
pip install --quiet --editable "$root${1:+[$1]}"
if [ "${HPCREADER_MPI:-}" = mpich ] || ! command -v mpiexec >/dev/null || ! python -c 'from mpi4py import rc
rc.initialize = False
from mpi4py import MPI' 2>/dev/null; then
    pip install --quiet --editable "$root[mpich]"
fi
