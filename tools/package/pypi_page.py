"""Usage: pypi_page.py REPOSITORY_URL COMMIT

Prepares the checkout in the working folder for PyPI, where a relative link leads nowhere. It writes the
README with links into the repository on GitHub, and names that page and the project's URLs in pyproject.toml.
"""

import re
import sys
from pathlib import Path

PAGE = "README.pypi.md"


def with_absolute_links(markdown: str, repository: str, commit: str) -> str:
    def absolute(link: re.Match[str]) -> str:
        text, target = link.groups()
        view = "raw" if text.startswith("!") else "blob"
        return f"{text}({repository}/{view}/{commit}/{target})"

    return re.sub(r"(!?\[[^\[\]]*\])\((?!\w+:|#)([^)\s]+)\)", absolute, markdown)


def main(repository: str, commit: str) -> None:
    readme = Path("README.md").read_text(encoding="utf-8")
    Path(PAGE).write_text(with_absolute_links(readme, repository, commit), encoding="utf-8")
    project = Path("pyproject.toml")
    settings = f"""readme = "{PAGE}"
urls.Source = "{repository}"
urls.Documentation = "{repository}/blob/{commit}/README.md#documentation"
urls.Changelog = "{repository}/blob/{commit}/CHANGELOG.md"
urls.Issues = "{repository}/issues\""""
    before, after = project.read_text(encoding="utf-8").split('readme = "README.md"')
    project.write_text(before + settings + after, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
