"""What operators watch: Flower, metrics for Prometheus, and webhooks."""
