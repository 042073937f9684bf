"""The explorer, the report and the charts."""
