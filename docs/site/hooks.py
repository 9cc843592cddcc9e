"""MkDocs' hooks, which add the pages that are not files in docs/."""

import re
import sys
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
FROM_THE_ROOT = {"index.md": "README.md", "contributing.md": "CONTRIBUTING.md"}
LINKS = [  # Links are written to work in the repository. This is where they lead in the site.
    (r"\]\((?:\.\./)?(examples/\w+\.py)\)", r"](\1.md)"),
    (r"\]\((?:\.\./)?CONTRIBUTING\.md", "](contributing.md"),
    (r"\]\(\.\./README\.md", "](index.md"),
    (r"\]\(docs/", "]("),
    (r"\[([^]]+)\]\((?:\.\./)?(?:LICENSE|examples/?)\)", r"\1"),
]


def reference_pages():
    sys.path.insert(0, str(ROOT))
    from docs.site.reference import Reference

    return Reference().pages()


def on_config(config):
    config.extra["reference"] = pages = reference_pages()
    config.nav.insert(-1, {"API reference": list(pages)})


def on_files(files, config):
    pages = {page: (ROOT / name).read_text("utf-8") for page, name in FROM_THE_ROOT.items()}
    for example in ROOT.glob("examples/*.py"):
        source = example.read_text("utf-8")
        pages[f"examples/{example.name}.md"] = f"# {example.name}\n\n````python\n{source}````\n"
    for path, text in (pages | config.extra["reference"]).items():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown, **_):
    for pattern, replacement in LINKS:
        markdown = re.sub(pattern, replacement, markdown)
    return markdown
