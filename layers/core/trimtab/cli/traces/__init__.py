"""Where a backtest's traffic comes from: a file or a Prometheus server."""
