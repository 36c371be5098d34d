# honcho stops every process when one exits, so the producer repeats its calls.
redis: . workers/local-env.sh && exec python -m workers.redis_server --port "$REDIS_PORT"
rates: . workers/local-env.sh && exec python -m workers.rates_service --port "$RATES_PORT"
worker: . workers/local-env.sh && exec callyard worker workers.tools:tools
producer: . workers/local-env.sh && exec python -m producer --every 30
flower: . workers/local-env.sh && exec callyard flower --port "$FLOWER_PORT"
