"""The web application: workbench, workspace and collector."""
