"""The `actions` and `scenes` tasks."""
