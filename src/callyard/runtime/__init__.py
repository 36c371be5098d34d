"""The worker: Celery app, pool, runners and upkeep."""
