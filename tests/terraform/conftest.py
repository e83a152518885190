# It needs OpenTofu and a provider of over a gigabyte, so it runs only when named, as `make terraform-test` does.
collect_ignore_glob = ["test_*.py"]
