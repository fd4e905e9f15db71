"""A `Result` as text, Markdown, JSON, JUnit or HTML. No I/O."""
