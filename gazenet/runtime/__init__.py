"""Services of a running job: devices, ranks, the cache, output directories and stored models."""
