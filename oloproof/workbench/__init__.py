"""The web application: workbench, workspace and collector."""

PROVIDES = {
    "command": {
        name: f"commands:{name}" for name in ("workbench", "workspace", "push", "pull", "collect")
    }
}
