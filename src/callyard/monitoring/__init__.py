"""What operators watch: Flower, and metrics for Prometheus."""
