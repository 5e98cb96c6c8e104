"""Makes links that work in the repository work in the site too.

README.md becomes the home page. A picture or page outside docs/ is copied into the site, and a
source file gets a page that shows it. Any other link stays as it is, and so fails the build.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

_DOCS = Path(__file__).resolve().parent.parent
_ROOT = _DOCS.parent
_CODE_OR_LINK = re.compile(r"(?s:```.*?```)|`[^`\n]*`|(?<=\]\()(?P<path>[^)#:\s]+)(?=[)#])")
_COPIED = (".png", ".svg", ".pdf", ".csv", ".html", ".ipynb")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def add(uri: str, content: str | bytes) -> None:
        if uri not in files.src_uris:
            unlisted = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, uri, content=content, inclusion=unlisted))

    def uri_of(target: Path) -> str | None:
        if target == _ROOT / "README.md":
            return "index.md"
        if target.is_relative_to(_DOCS):
            return target.relative_to(_DOCS).as_posix()
        if not (target.is_relative_to(_ROOT) and target.is_file()):
            return None
        name = target.relative_to(_ROOT).as_posix()
        if target.suffix in _COPIED:
            add(uri := f"repository/{name}", target.read_bytes())
        elif target.suffix == ".md":
            uri = f"repository/{name}"
            add(uri, relinked(target, uri))
        else:
            add(uri := f"repository/{name}.md", _listing(name, target))
        return uri

    def relinked(source: Path, page: str) -> str:
        def replace(match: re.Match[str]) -> str:
            uri = match["path"] and uri_of((source.parent / match["path"]).resolve())
            return Path(os.path.relpath(uri, Path(page).parent)).as_posix() if uri else match[0]

        return _CODE_OR_LINK.sub(replace, source.read_text("utf-8"))

    for page in files.documentation_pages():
        page.content_string = relinked(_DOCS / page.src_uri, page.src_uri)
    home = relinked(_ROOT / "README.md", "index.md")
    files.append(File.generated(config, "index.md", content=home))
    return files


def _listing(name: str, file: Path) -> str:
    language = "python" if file.suffix == ".py" else "text"
    return f"# `{name}`\n\n`````{language}\n{file.read_text('utf-8')}\n`````\n"
