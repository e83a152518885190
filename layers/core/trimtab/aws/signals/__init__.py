"""Reading signals from CloudWatch, and credentials for Prometheus."""
