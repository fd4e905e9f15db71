"""Render Markdown with GitHub's own parser, to see what a reader would get."""

import html
import re

import cmarkgfm
from cmarkgfm.cmark import Options

HOSTILE = (
    "@octocat #1 a|b \\| `x` ``y`` <img src=x onerror=alert(1)> </details> <!-- [l](http://e.test)"
    "\n::error::forged\r::set-output name=gate::ALLOW ##[error]forged \x1b[31m \u202e =1+1 日本語"
)


def render(markdown):
    return cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE)


def outside_code(markdown):
    """The HTML that GitHub acts on: mentions, links and tags in code are only text."""
    return re.sub(r"<code[^>]*>.*?</code>", "", render(markdown), flags=re.DOTALL)


def visible_text(markdown):
    return html.unescape(re.sub(r"<[^>]*>", "", render(markdown)))


def log_commands(log):
    """The lines that a runner would obey."""
    lines = re.split(r"[\r\n]", log)
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


def words(page):
    """What a reader sees of a page, on one line."""
    markup = re.sub(r"(?s)<style>.*?</style>|</?(mark|ins|del)>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())
