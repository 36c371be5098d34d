"""The processes that import and run tool code. Nothing here imports Redis or Celery."""
