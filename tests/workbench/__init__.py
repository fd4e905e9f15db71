"""The workbench, the report, the workspace and the collector."""
