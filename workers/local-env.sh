# Where the Procfile's processes find each other. Source this in another terminal to reach them too.
export PATH="$PWD/.venv/bin:$PATH" PYTHONUNBUFFERED=1
# Not 6379, where the machine's own Redis may be listening.
export REDIS_PORT="${REDIS_PORT:-6390}" RATES_PORT="${RATES_PORT:-8700}" FLOWER_PORT="${FLOWER_PORT:-5555}"
export CALLYARD_URL="redis://127.0.0.1:$REDIS_PORT/0"
export RATES_URL="${RATES_URL:-http://127.0.0.1:$RATES_PORT}"
